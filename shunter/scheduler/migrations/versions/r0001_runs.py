"""Teams, runs, tasks, attempts and output."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, String, Text

from shunter.scheduler.tables import Bytes, Name

revision = "0001"
down_revision = None


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _key(*names: str) -> list[Column[Any]]:
    return [Column(name, Integer, primary_key=True, autoincrement=False) for name in names]


def upgrade() -> None:
    op.create_table("shunter_teams", Column("name", Name, primary_key=True), _required("created_at", Double))
    op.create_table(
        "shunter_runs",
        Column("id", Integer, primary_key=True),
        _required("token", String(32)),
        _required("name", Text),
        Column("team", Name),
        _required("state", String(16)),
        _required("created_at", Double),
        Column("ended_at", Double),
        Column("owner", Text),
        _required("fence", Integer),
        _required("lease_until", Double),
        _required("cancel_requests", Integer),
        Index("shunter_runs_by_state", "state"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "shunter_tasks",
        *_key("run_id", "seq"),
        _required("name", Name),
        _required("spec", Bytes),
        _required("executor", Name),
        _required("queue", Name),
        _required("urgency", Integer),
        _required("state", String(16)),
        _required("waiting_on", Integer),
        _required("attempts", Integer, server_default="0"),
        _required("failures", Integer, server_default="0"),
        _required("cancel", Integer, server_default="0"),
        _required("since", Double),
        Column("worker", Text),
        Column("delivery", BigInteger),
        Column("reason", Text),
        Index("shunter_tasks_by_state", "run_id", "state", "executor", "queue", "urgency", "seq"),
        Index("shunter_tasks_by_name", "run_id", "name", unique=True),
    )
    op.create_table(
        "shunter_edges",
        *_key("run_id", "upstream", "downstream"),
        Index("shunter_edges_by_downstream", "run_id", "downstream"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "shunter_attempts",
        *_key("run_id", "seq", "number"),
        _required("state", String(16)),
        _required("ended_at", Double),
        _required("outcome", Bytes),
    )
    op.create_table(
        "shunter_output",
        *_key("run_id", "seq", "number"),
        Column("delivery", BigInteger, primary_key=True),
        Column("stream", String(6), primary_key=True),
        Column("start", BigInteger, primary_key=True),
        _required("data", Bytes),
        Column("cut", Text),
    )
