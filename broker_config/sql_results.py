"""Celery's result records in a SQL database, many to a statement."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sql
from celery.backends.database.models import Task

from shunter.broker_config.broker import Address
from shunter.broker_config.messages import ResultRecord
from shunter.broker_config.results import Stored, batches, json_or_none
from shunter.broker_config.sql_backend import SqlBackend

_RECORDS: sql.Table = Task.__table__
_MAX_ID = 155
_MYSQL_COLUMN_BYTES = 65_535
_CLEANING_INTERVAL = 600
_CLEANING_BATCH = 5000
# Other Celery apps may share the table, and their rows are not ours to delete. This is how our results begin.
_IS_OURS = sql.or_(
    *(
        sql.func.substr(_RECORDS.c.result, 1, len(start), type_=sql.LargeBinary) == start
        for start in (b'{"attempt":"', b'{"exc_module":"shunter.')
    )
)


class SqlResults:
    def __init__(self, address: Address, retention: float) -> None:
        self._backend = SqlBackend(address, _RECORDS)
        self._retention = retention
        self._next_cleaning = 0.0

    def check(self) -> None:
        self.read([""])

    def write(self, records: Sequence[ResultRecord]) -> None:
        # One row that the database refuses would hold up all the others for good.
        with self._backend.transaction() as connection:
            limit = _MYSQL_COLUMN_BYTES if connection.dialect.name in ("mysql", "mariadb") else sys.maxsize
            rows = {record.task_id: _row(record, limit) for record in records if len(record.task_id) <= _MAX_ID}
            for task_ids in batches(rows):
                connection.execute(_RECORDS.delete().where(_RECORDS.c.task_id.in_(task_ids)))
                connection.execute(_RECORDS.insert(), [rows[task_id] for task_id in task_ids])
        if time.monotonic() >= self._next_cleaning:
            self._clean()

    def read(self, task_ids: Iterable[str]) -> dict[str, Stored]:
        query = sql.select(_RECORDS.c.task_id, _RECORDS.c.status, _RECORDS.c.result, _RECORDS.c.traceback)
        with self._backend.transaction() as connection:
            return {
                row.task_id: Stored(row.status, json_or_none(row.result), row.traceback)
                for batch in batches(task_ids)
                for row in connection.execute(query.where(_RECORDS.c.task_id.in_(batch)))
            }

    def _clean(self) -> None:
        cutoff = datetime.now(UTC).replace(tzinfo=None) - timedelta(seconds=self._retention)
        expired = sql.select(_RECORDS.c.id).where(_RECORDS.c.date_done < cutoff, _IS_OURS).limit(_CLEANING_BATCH)
        with self._backend.transaction() as connection:
            ids = connection.scalars(expired).all()
            for batch in batches(ids):
                connection.execute(_RECORDS.delete().where(_RECORDS.c.id.in_(batch)))
        if len(ids) < _CLEANING_BATCH:
            self._next_cleaning = time.monotonic() + min(_CLEANING_INTERVAL, self._retention)

    def close(self) -> None:
        self._backend.close()


def _row(record: ResultRecord, limit: int) -> dict[str, Any]:
    result = msgspec.json.encode(record.result)
    if len(result) > limit:
        note = f"left out of this record: it has {len(result):,} bytes, and the column holds {limit:,}"
        if record.status == "SUCCESS":
            result = msgspec.json.encode({"attempt": record.task_id, "reason": f"its result is {note}"})
        else:
            result = msgspec.json.encode({**record.result, "exc_message": [f"its error is {note}"], "outcome": None})
    traceback = record.traceback and record.traceback.replace("\0", "\\x00").encode()[-limit:].decode(errors="ignore")
    return {
        "task_id": record.task_id,
        "status": record.status,
        "result": result,
        "traceback": traceback,
        "date_done": record.date_done.replace(tzinfo=None),
    }
