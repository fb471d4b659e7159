"""The metadata database's tables. Times are seconds since 1970. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, String, Table, Text
from sqlalchemy.dialects import mysql

#: The newest revision in migrations/versions.
REVISION = "0001"
VERSION_TABLE = "shunter_alembic_version"

metadata = MetaData()
Bytes = LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")
Name = String(256).with_variant(mysql.VARCHAR(256, charset="utf8mb4", collation="utf8mb4_bin"), "mysql", "mariadb")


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
    Column("name", Text, nullable=False),
    Column("team", Name),
    # loading, running, success, failed or cancelled
    Column("state", String(16), nullable=False),
    Column("created_at", Double, nullable=False),
    Column("ended_at", Double),
    # The lease: who holds it, how often it has changed hands, and its end by the database's clock.
    Column("owner", Text),
    Column("fence", Integer, nullable=False),
    Column("lease_until", Double, nullable=False),
    # Rises with each request to cancel, which tells the owner to look for marked tasks.
    Column("cancel_requests", Integer, nullable=False),
    Index("shunter_runs_by_state", "state"),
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
