"""Statements that run for every task. Rows go to the driver as tuples, past SQLAlchemy's work on each."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sql

Row = tuple[Any, ...]


class Bulk:
    """`statement` has one parameter for each name, and no other."""

    def __init__(self, statement: sql.Insert | sql.Update, *names: str) -> None:
        self._statement, self._names = statement, names
        self._compiled: dict[tuple[str, str], tuple[str, Callable[[Row], Any] | None]] = {}

    @classmethod
    def insert(cls, table: sql.Table, *columns: str) -> Bulk:
        return cls(table.insert().values({name: sql.bindparam(name) for name in columns}).inline(), *columns)

    @classmethod
    def update(cls, table: sql.Table, *columns: str) -> Bulk:
        """Each row has these columns, and then the table's key."""
        keys = {f"key_{column.name}": column for column in table.primary_key}
        statement = table.update().where(*(column == sql.bindparam(name) for name, column in keys.items()))
        return cls(statement.values({name: sql.bindparam(name) for name in columns}), *columns, *keys)

    def __call__(self, connection: sql.Connection, rows: Sequence[Row]) -> int:
        """Returns how many rows it matched."""
        if not rows:
            return 0
        dialect = connection.dialect
        key = (dialect.name, dialect.driver)
        text, arrange = self._compiled.get(key) or self._compiled.setdefault(key, self._compile(dialect))
        return connection.exec_driver_sql(text, [arrange(row) for row in rows] if arrange else rows).rowcount

    def _compile(self, dialect: sql.Dialect) -> tuple[str, Callable[[Row], Any] | None]:
        compiled: Any = self._statement.compile(dialect=dialect)
        if not compiled.positional:
            return str(compiled), lambda row: dict(zip(self._names, row, strict=True))
        order = [self._names.index(name) for name in compiled.positiontup]
        return str(compiled), None if order == sorted(order) else itemgetter(*order)
