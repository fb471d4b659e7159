"""Dags, their runs, and what their tasks wait for."""

from alembic import op
from sqlalchemy import Column, Double, Index, Integer, String

from shunter.scheduler.migrations.columns import key, required
from shunter.scheduler.tables import Bytes, Name, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("shunter_runs", Column("dag_id", Name))
    op.add_column("shunter_runs", Column("dag_version", String(64)))
    op.add_column("shunter_runs", Column("bundle", Name))
    op.add_column("shunter_runs", Column("bundle_version", Name))
    op.add_column("shunter_runs", Column("scheduled_for", Double))
    op.add_column("shunter_runs", Column("params", Bytes))
    op.drop_index("shunter_runs_by_state", "shunter_runs")
    op.create_index("shunter_runs_by_state", "shunter_runs", ["state", "dag_id"])
    op.create_index("shunter_runs_by_state_in_order", "shunter_runs", ["state", "id"])
    op.create_index("shunter_runs_by_dag", "shunter_runs", ["dag_id", "id"])
    op.create_index("shunter_runs_by_team", "shunter_runs", ["team", "id"])
    op.create_table(
        "shunter_waits",
        *key("run_id", "seq", "number"),
        required("kind", String(16)),
        required("state", String(16)),
        Column("team", Name),
        required("queue", Name),
        required("spec", Bytes),
        required("created_at", Double),
        Column("deadline", Double),
        Column("triggerer", String(32)),
        Column("event", Bytes),
        Column("error", Text),
        Column("answered_by", Text),
        Index("shunter_waits_by_triggerer", "state", "kind", "triggerer"),
        Index("shunter_waits_by_deadline", "state", "deadline"),
    )
    op.create_table(
        "shunter_dags",
        Column("dag_id", Name, primary_key=True),
        required("bundle", Name),
        Column("bundle_version", Name),
        Column("team", Name),
        required("file", Text),
        required("state", String(16)),
        required("paused", Integer),
        required("version", String(64)),
        Column("description", Text),
        required("task_count", Integer),
        required("max_active_runs", Integer),
        required("timetable", Text),
        Column("last_scheduled", Double),
        Column("next_run", Double),
        required("parsed_at", Double),
        Index("shunter_dags_by_next_run", "state", "paused", "next_run"),
        Index("shunter_dags_by_bundle", "bundle"),
    )
    op.create_table(
        "shunter_dag_versions",
        Column("digest", String(64), primary_key=True),
        required("plan", Bytes),
        required("source", Bytes),
    )
    op.create_table(
        "shunter_dag_errors",
        Column("id", Integer, primary_key=True),
        required("bundle", Name),
        Column("team", Name),
        required("file", Text),
        Column("line", Integer),
        required("message", Text),
        required("found_at", Double),
        Index("shunter_dag_errors_by_bundle", "bundle"),
    )
    op.create_table(
        "shunter_components",
        Column("id", String(32), primary_key=True),
        required("kind", String(16)),
        required("owner", Text),
        required("alive_until", Double),
        Column("team", Name),
        Column("queues", Text),
    )
