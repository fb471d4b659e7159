"""Celery's result records in a SQL database, through a pool of connections and many at a time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sql
from celery.backends.database.models import Task

from shunter.broker_config import urls
from shunter.broker_config.broker import Address
from shunter.broker_config.messages import ResultRecord
from shunter.sdk.errors import BrokerError

_RECORDS: sql.Table = Task.__table__
_CLEANING_INTERVAL = 3600


class SqlResults:
    def __init__(self, address: Address, retention: float) -> None:
        self._address, self._retention = address, retention
        self._engine: sql.Engine | None = None
        self._has_table = False
        self._next_cleaning = 0.0

    def check(self) -> None:
        with self._transaction() as connection:
            connection.execute(sql.select(_RECORDS.c.task_id).limit(1))

    def write(self, records: Sequence[ResultRecord]) -> None:
        rows = {
            record.task_id: {
                "task_id": record.task_id,
                "status": record.status,
                "result": msgspec.json.encode(record.result),
                "traceback": record.traceback and record.traceback.replace("\0", "\\x00"),
                "date_done": record.date_done.replace(tzinfo=None),
            }
            for record in records
        }
        with self._transaction() as connection:
            connection.execute(_RECORDS.delete().where(_RECORDS.c.task_id.in_(rows)))
            connection.execute(_RECORDS.insert(), list(rows.values()))
            if time.monotonic() >= self._next_cleaning:
                expired = datetime.now(UTC).replace(tzinfo=None) - timedelta(seconds=self._retention)
                connection.execute(_RECORDS.delete().where(_RECORDS.c.date_done < expired))
                self._next_cleaning = time.monotonic() + _CLEANING_INTERVAL

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            self._engine = self._engine or sql.create_engine(self._address.url.removeprefix("db+"))
            if not self._has_table:
                _RECORDS.create(self._engine, checkfirst=True)
                self._has_table = True
            with self._engine.begin() as connection:
                yield connection
        except (sql.exc.SQLAlchemyError, ImportError, ValueError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split()).rstrip(".")
            for password in urls.passwords(self._address.url):
                cause = cause.replace(password, "***")
            raise BrokerError(f"cannot use the result backend {self._address}: {cause}.") from None

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()
