"""The logbook's storage in two SQL tables."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects import mysql, postgresql, sqlite

from shunter.broker_config.broker import Address
from shunter.broker_config.rabbit.shelf import Piece, Version
from shunter.broker_config.results import batches
from shunter.broker_config.sql_backend import SqlBackend

_BYTES = sql.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")
_KEY = sql.String(300).with_variant(mysql.VARCHAR(300, collation="utf8mb4_bin"), "mysql", "mariadb")
_metadata = sql.MetaData()
_VALUES = sql.Table(
    "shunter_logbook",
    _metadata,
    sql.Column("name", _KEY, primary_key=True),
    sql.Column("number", sql.BigInteger, nullable=False),
    sql.Column("value", _BYTES, nullable=False),
    sql.Column("expires", sql.Double, nullable=False, index=True),
)
_OUTPUT = sql.Table(
    "shunter_logbook_output",
    _metadata,
    sql.Column("attempt", _KEY, primary_key=True),
    sql.Column("delivery", sql.BigInteger, primary_key=True),
    sql.Column("number", sql.BigInteger, primary_key=True),
    sql.Column("size", sql.Integer, nullable=False),
    sql.Column("data", _BYTES, nullable=False),
    sql.Column("expires", sql.Double, nullable=False, index=True),
)
_PIECE = [_OUTPUT.c[name] for name in Piece._fields]
_CLEANING_INTERVAL = 60
_CLOCKS = {
    "postgresql": "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS DOUBLE PRECISION)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
}


def _now(dialect: str) -> sql.ColumnElement[Any]:
    """The server's clock, so that those of the workers need not agree."""
    return sql.literal_column(_CLOCKS.get(dialect, "UNIX_TIMESTAMP(NOW(3))"), sql.Double)


def _expiry(dialect: str) -> sql.ColumnElement[Any]:
    return _now(dialect) + sql.bindparam("life", type_=sql.Double)


@cache
def _upsert(dialect: str) -> sql.Executable:
    """Takes a row unless the stored one is live and as new."""
    old, changing = _VALUES.c, ("value", "number", "expires")
    if dialect in _CLOCKS:
        insert = (postgresql if dialect == "postgresql" else sqlite).insert(_VALUES).values(expires=_expiry(dialect))
        newer = (insert.excluded.number > old.number) | (old.expires < _now(dialect))
        changes = {name: insert.excluded[name] for name in changing}
        statement: sql.Executable = insert.on_conflict_do_update(index_elements=["name"], set_=changes, where=newer)
        return statement
    # MySQL has no WHERE here, and each assignment sees those before it.
    merge = mysql.insert(_VALUES).values(expires=_expiry(dialect))
    new = merge.inserted
    newer = (new.number > old.number) | (old.expires < _now(dialect))
    taken = {"value": newer, "number": newer, "expires": (old.number == new.number) & (old.value == new.value)}
    return merge.on_duplicate_key_update([(key, sql.case((taken[key], new[key]), else_=old[key])) for key in changing])


class SqlShelf:
    def __init__(self, address: Address, retention: float) -> None:
        self._backend = SqlBackend(address, _VALUES, _OUTPUT)
        self._retention = retention
        self._next_cleaning = 0.0

    def read(self, keys: Iterable[str]) -> dict[str, bytes]:
        with self._backend.transaction() as connection:
            return _select(connection, keys)

    def advance(self, versions: Mapping[str, Version]) -> dict[str, bytes]:
        if time.monotonic() >= self._next_cleaning:
            self._clean()
        # In one order everywhere, so that two writers cannot deadlock.
        rows = [{"name": key, **versions[key]._asdict()} for key in sorted(versions)]
        with self._backend.transaction() as connection:
            connection.execute(_upsert(connection.dialect.name), rows)
            return _select(connection, versions)

    def put_output(self, pieces: Mapping[Piece, bytes]) -> None:
        rows = [{**piece._asdict(), "data": data, "life": self._retention} for piece, data in pieces.items()]
        with self._backend.transaction() as connection:
            connection.execute(_OUTPUT.insert().values(expires=_expiry(connection.dialect.name)), rows)

    def list_output(self, attempts: Iterable[str]) -> list[Piece]:
        queries = (sql.select(*_PIECE).where(_OUTPUT.c.attempt.in_(batch)) for batch in batches(attempts))
        with self._backend.transaction() as connection:
            return [Piece(*row) for query in queries for row in connection.execute(query)]

    def get_output(self, pieces: Sequence[Piece]) -> dict[Piece, bytes]:
        queries = (sql.select(_OUTPUT.c.data, *_PIECE).where(_among(batch)) for batch in batches(pieces))
        with self._backend.transaction() as connection:
            return {Piece(*piece): data for query in queries for data, *piece in connection.execute(query)}

    def drop_output(self, pieces: Sequence[Piece]) -> None:
        with self._backend.transaction() as connection:
            for batch in batches(pieces):
                connection.execute(_OUTPUT.delete().where(_among(batch)))

    def _clean(self) -> None:
        """A batch at a time, since a lease may be waiting for its renewal."""
        more = False
        for table, key in ((_VALUES, _VALUES.c.name), (_OUTPUT, _OUTPUT.c.attempt)):
            with self._backend.transaction() as connection:
                expired = table.c.expires < _now(connection.dialect.name)
                if keys := connection.scalars(sql.select(key).where(expired).limit(500)).all():
                    connection.execute(table.delete().where(key.in_(keys), expired))
                    more = True
        self._next_cleaning = 0.0 if more else time.monotonic() + min(_CLEANING_INTERVAL, self._retention)

    def close(self) -> None:
        self._backend.close()


def _select(connection: sql.Connection, keys: Iterable[str]) -> dict[str, bytes]:
    live = sql.select(_VALUES.c.name, _VALUES.c.value).where(_VALUES.c.expires >= _now(connection.dialect.name))
    return {
        name: value
        for batch in batches(keys)
        for name, value in connection.execute(live.where(_VALUES.c.name.in_(batch)))
    }


def _among(pieces: Sequence[Piece]) -> sql.ColumnElement[bool]:
    # The first test alone is sure to use the index.
    return _OUTPUT.c.attempt.in_({piece.attempt for piece in pieces}) & sql.tuple_(*_PIECE).in_(pieces)
