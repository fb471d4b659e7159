"""The tables behind the API server: users, variables, connections, and values that tasks store."""

from sqlalchemy import Column, Double, Integer, String, Table

from shunter.scheduler.tables import Bytes, Name, Text, metadata

users = Table(
    "shunter_users",
    metadata,
    Column("name", Name, primary_key=True),
    Column("password_hash", Text, nullable=False),
    # viewer, operator or admin
    Column("role", String(16), nullable=False),
    # A JSON list. An empty one sets no limit.
    Column("teams", Text, nullable=False),
    # Random, and in each of the user's tokens. A new one ends them all.
    Column("stamp", String(32), nullable=False),
    Column("created_at", Double, nullable=False),
)

# In these two, the global scope is the team "", since a key cannot be null.
variables = Table(
    "shunter_variables",
    metadata,
    Column("team", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("encrypted", Bytes, nullable=False),
    Column("updated_at", Double, nullable=False),
)

connections = Table(
    "shunter_connections",
    metadata,
    Column("team", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("encrypted", Bytes, nullable=False),
    Column("updated_at", Double, nullable=False),
)

xcoms = Table(
    "shunter_xcoms",
    metadata,
    Column("run_id", Integer, primary_key=True, autoincrement=False),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("name", Name, primary_key=True),
    # The attempt that stored it.
    Column("number", Integer, nullable=False),
    Column("value", Bytes, nullable=False),
)
