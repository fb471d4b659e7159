"""The metadata database's tables. Times are seconds since 1970. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Column, Dialect, Double, Index, Integer, LargeBinary, MetaData, String, Table
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TEXT, TypeDecorator, TypeEngine

#: The newest revision in migrations/versions.
REVISION = "0003"
VERSION_TABLE = "shunter_alembic_version"

metadata = MetaData()
Bytes = LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


class _Exact(TypeDecorator[str]):
    """Any Unicode, compared exactly. MySQL's defaults may be Latin-1, and ignore case and trailing spaces."""

    impl = String
    cache_ok = True

    def __init__(self, length: int | None = None) -> None:
        super().__init__(length)
        self.length = length

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        if dialect.name not in ("mysql", "mariadb"):
            return String(self.length) if self.length else TEXT()
        collation = "utf8mb4_nopad_bin" if getattr(dialect, "is_mariadb", False) else "utf8mb4_0900_bin"
        return String(self.length, collation) if self.length else mysql.MEDIUMTEXT(collation=collation)


Name = _Exact(256)
Text = _Exact()


def _key(*names: str) -> list[Column[Any]]:
    return [Column(name, Integer, primary_key=True, autoincrement=False) for name in names]


teams = Table(
    "shunter_teams",
    metadata,
    Column("name", Name, primary_key=True),
    Column("created_at", Double, nullable=False),
)

runs = Table(
    "shunter_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    # Random, and part of each attempt's id, so that installations can share a broker.
    Column("token", String(32), nullable=False),
    # The key from which its attempts' grants are made. It is never shown.
    Column("secret", String(32), nullable=False),
    Column("name", Text, nullable=False),
    Column("team", Name),
    # loading, queued, running, success, failed or cancelled
    Column("state", String(16), nullable=False),
    Column("created_at", Double, nullable=False),
    Column("ended_at", Double),
    # The lease: who holds it, how often it has changed hands, and its end by the database's clock.
    Column("owner", Text),
    Column("fence", Integer, nullable=False),
    Column("lease_until", Double, nullable=False),
    # Rises with each request to cancel, which tells the owner to look for marked tasks.
    Column("cancel_requests", Integer, nullable=False),
    # The rest is for the run of a Dag, and is fixed when the run is made.
    Column("dag_id", Name),
    Column("dag_version", String(64)),
    Column("bundle", Name),
    Column("bundle_version", Name),
    # The time in its schedule that it is for. None: it was triggered by hand.
    Column("scheduled_for", Double),
    # As JSON.
    Column("params", Bytes),
    Index("shunter_runs_by_state", "state", "dag_id"),
    Index("shunter_runs_by_state_in_order", "state", "id"),
    Index("shunter_runs_by_dag", "dag_id", "id"),
    Index("shunter_runs_by_team", "team", "id"),
    sqlite_autoincrement=True,
)

tasks = Table(
    "shunter_tasks",
    metadata,
    *_key("run_id", "seq"),
    Column("name", Name, nullable=False),
    # The task as JSON, without its `after`.
    Column("spec", Bytes, nullable=False),
    Column("executor", Name, nullable=False),
    Column("queue", Name, nullable=False),
    # Minus the priority, so that one ascending index gives the order of dispatch.
    Column("urgency", Integer, nullable=False),
    # See states.py.
    Column("state", String(16), nullable=False),
    Column("waiting_on", Integer, nullable=False),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("cancel", Integer, nullable=False, server_default="0"),
    # When it entered its state; for `retry`, when it will leave it.
    Column("since", Double, nullable=False),
    # The latest start of the latest attempt.
    Column("worker", Text),
    Column("delivery", BigInteger),
    # How often that attempt has started again.
    Column("restarts", Integer, nullable=False, server_default="0"),
    Column("reason", Text),
    Index("shunter_tasks_by_state", "run_id", "state", "executor", "queue", "urgency", "seq"),
    Index("shunter_tasks_by_name", "run_id", "name", unique=True),
)

edges = Table(
    "shunter_edges",
    metadata,
    *_key("run_id", "upstream", "downstream"),
    Index("shunter_edges_by_downstream", "run_id", "downstream"),
    sqlite_with_rowid=False,
)

#: Attempts that have ended. The key lets none end twice. One that is under way is in its task's row.
attempts = Table(
    "shunter_attempts",
    metadata,
    *_key("run_id", "seq", "number"),
    Column("state", String(16), nullable=False),
    Column("ended_at", Double, nullable=False),
    # The whole Outcome, as JSON.
    Column("outcome", Bytes, nullable=False),
)

output = Table(
    "shunter_output",
    metadata,
    *_key("run_id", "seq", "number"),
    Column("delivery", BigInteger, primary_key=True),
    Column("stream", String(6), primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("data", Bytes, nullable=False),
    # Why bytes are missing before this row.
    Column("cut", Text),
)

#: What a task waits for without a slot: a trigger, or a person. `number` is the attempt that began the wait.
waits = Table(
    "shunter_waits",
    metadata,
    *_key("run_id", "seq", "number"),
    # The task's state while it waits: deferred or awaiting_input.
    Column("kind", String(16), nullable=False),
    # open; over, which the run's owner has yet to see; or closed.
    Column("state", String(16), nullable=False),
    Column("team", Name),
    Column("queue", Name, nullable=False),
    # A Wait, as JSON.
    Column("spec", Bytes, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("deadline", Double),
    # The component that runs its trigger.
    Column("triggerer", String(32)),
    # The trigger's payload or the answer, as JSON; or why there is none.
    Column("event", Bytes),
    Column("error", Text),
    Column("answered_by", Text),
    Index("shunter_waits_by_triggerer", "state", "kind", "triggerer"),
    Index("shunter_waits_by_deadline", "state", "deadline"),
)

dags = Table(
    "shunter_dags",
    metadata,
    Column("dag_id", Name, primary_key=True),
    Column("bundle", Name, nullable=False),
    Column("bundle_version", Name),
    Column("team", Name),
    Column("file", Text, nullable=False),
    # active; broken, while its file has an error; or removed.
    Column("state", String(16), nullable=False),
    Column("paused", Integer, nullable=False),
    Column("version", String(64), nullable=False),
    Column("description", Text),
    Column("task_count", Integer, nullable=False),
    Column("max_active_runs", Integer, nullable=False),
    # A Timetable, as JSON.
    Column("timetable", Text, nullable=False),
    Column("last_scheduled", Double),
    Column("next_run", Double),
    Column("parsed_at", Double, nullable=False),
    Index("shunter_dags_by_next_run", "state", "paused", "next_run"),
    Index("shunter_dags_by_bundle", "bundle"),
)

#: Each form that a Dag has had, for as long as the Dag or a run refers to it.
dag_versions = Table(
    "shunter_dag_versions",
    metadata,
    Column("digest", String(64), primary_key=True),
    # A DagPlan, as JSON.
    Column("plan", Bytes, nullable=False),
    # Its file, in UTF-8.
    Column("source", Bytes, nullable=False),
)

dag_errors = Table(
    "shunter_dag_errors",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("bundle", Name, nullable=False),
    Column("team", Name),
    # Empty for a fault of the bundle itself.
    Column("file", Text, nullable=False),
    Column("line", Integer),
    Column("message", Text, nullable=False),
    Column("found_at", Double, nullable=False),
    Index("shunter_dag_errors_by_bundle", "bundle"),
)

#: The schedulers, Dag processors and triggerers that are running.
components = Table(
    "shunter_components",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("kind", String(16), nullable=False),
    Column("owner", Text, nullable=False),
    Column("alive_until", Double, nullable=False),
    # A triggerer's filters. Its queues are joined by commas.
    Column("team", Name),
    Column("queues", Text),
)
