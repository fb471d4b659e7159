"""Users, variables, connections, and values that tasks store."""

from alembic import op
from sqlalchemy import Column, Double, Integer, String

from shunter.scheduler.tables import Bytes, Name, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "shunter_users",
        Column("name", Name, primary_key=True),
        Column("password_hash", Text, nullable=False),
        Column("role", String(16), nullable=False),
        Column("teams", Text, nullable=False),
        Column("stamp", String(32), nullable=False),
        Column("created_at", Double, nullable=False),
    )
    for table in ("shunter_variables", "shunter_connections"):
        op.create_table(
            table,
            Column("team", Name, primary_key=True),
            Column("name", Name, primary_key=True),
            Column("encrypted", Bytes, nullable=False),
            Column("updated_at", Double, nullable=False),
        )
    op.create_table(
        "shunter_xcoms",
        Column("run_id", Integer, primary_key=True, autoincrement=False),
        Column("seq", Integer, primary_key=True, autoincrement=False),
        Column("name", Name, primary_key=True),
        Column("number", Integer, nullable=False),
        Column("value", Bytes, nullable=False),
    )
