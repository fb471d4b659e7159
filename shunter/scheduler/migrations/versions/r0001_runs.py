"""Teams, runs, tasks, attempts and output."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, String

from shunter.scheduler.migrations.columns import key, required
from shunter.scheduler.tables import Bytes, Name, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table("shunter_teams", Column("name", Name, primary_key=True), required("created_at", Double))
    op.create_table(
        "shunter_runs",
        Column("id", Integer, primary_key=True),
        required("token", String(32)),
        required("secret", String(32)),
        required("name", Text),
        Column("team", Name),
        required("state", String(16)),
        required("created_at", Double),
        Column("ended_at", Double),
        Column("owner", Text),
        required("fence", Integer),
        required("lease_until", Double),
        required("cancel_requests", Integer),
        Index("shunter_runs_by_state", "state"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "shunter_tasks",
        *key("run_id", "seq"),
        required("name", Name),
        required("spec", Bytes),
        required("executor", Name),
        required("queue", Name),
        required("urgency", Integer),
        required("state", String(16)),
        required("waiting_on", Integer),
        required("attempts", Integer, server_default="0"),
        required("failures", Integer, server_default="0"),
        required("restarts", Integer, server_default="0"),
        required("cancel", Integer, server_default="0"),
        required("since", Double),
        Column("worker", Text),
        Column("delivery", BigInteger),
        Column("reason", Text),
        Index("shunter_tasks_by_state", "run_id", "state", "executor", "queue", "urgency", "seq"),
        Index("shunter_tasks_by_name", "run_id", "name", unique=True),
    )
    op.create_table(
        "shunter_edges",
        *key("run_id", "upstream", "downstream"),
        Index("shunter_edges_by_downstream", "run_id", "downstream"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "shunter_attempts",
        *key("run_id", "seq", "number"),
        required("state", String(16)),
        required("ended_at", Double),
        required("outcome", Bytes),
    )
    op.create_table(
        "shunter_output",
        *key("run_id", "seq", "number"),
        Column("delivery", BigInteger, primary_key=True),
        Column("stream", String(6), primary_key=True),
        Column("start", BigInteger, primary_key=True),
        required("data", Bytes),
        Column("cut", Text),
    )
