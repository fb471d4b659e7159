"""Decide from Airflow's database what became of a task whose attempt did not end in the ordinary way.

The broker knows only of one copy. The Execution API admits one copy among all, and records its heartbeats.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any
from uuid import UUID

from airflow.configuration import conf
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select, update

from shunter.broker_config.results import batches

#: A running task is taken for dead after missing this many heartbeats, and not before a bad sign from its attempt.
_MISSED_HEARTBEATS = 3


class Sign(Enum):
    #: The copy that we sent is gone. It was most likely the one that ran.
    DIED = auto()
    #: That copy was refused or failed on a stock worker, perhaps because another one runs.
    REFUSED = auto()
    #: The broker knows nothing of it, as with any task on a stock worker.
    UNKNOWN = auto()


class Verdict(Enum):
    WAIT = auto()
    NEVER_STARTED = auto()
    DEAD = auto()
    OVER = auto()
    TAKEN_OVER = auto()


@dataclass(slots=True)
class Doubt:
    sign: Sign
    reason: str
    since: datetime = field(default_factory=lambda: datetime.now(UTC))
    first_heartbeat: datetime | None = None

    def is_dead(self, heartbeat: datetime | None) -> bool:
        self.first_heartbeat = self.first_heartbeat or heartbeat
        if heartbeat != self.first_heartbeat:
            self.sign = Sign.UNKNOWN  # It lives. From here on it is under Airflow's own heartbeat timeout.
        if self.sign is Sign.UNKNOWN:
            return False
        silent_since = heartbeat if heartbeat and self.sign is Sign.DIED else self.since
        patience: int = _MISSED_HEARTBEATS * conf.getint("workers", "min_heartbeat_interval")
        return (datetime.now(UTC) - silent_since).total_seconds() > patience


def judge(row: Any, doubt: Doubt | None, job_id: int | None) -> Verdict:
    """`row` is what `Ledger.read` found of the task instance."""
    if row is None or row.state not in ("queued", "running", "restarting"):
        return Verdict.OVER
    if row.queued_by_job_id != job_id:
        return Verdict.TAKEN_OVER
    if doubt is None:
        return Verdict.WAIT
    if row.state == "queued":
        return Verdict.NEVER_STARTED
    return Verdict.DEAD if doubt.is_dead(row.last_heartbeat_at) else Verdict.WAIT


class Ledger:
    def __init__(self, session: Any) -> None:
        self._session = session

    def read(self, ids: Collection[UUID]) -> dict[str, Any]:
        ti = TaskInstance
        columns = select(ti.id, ti.state, ti.queued_by_job_id, ti.last_heartbeat_at)
        return {
            str(row.id): row for some in batches(ids) for row in self._session.execute(columns.where(ti.id.in_(some)))
        }

    def schedule_again(self, ti_id: UUID) -> bool:
        """As Airflow does with a task stuck in queued: it gets a new token, and spends no retry.

        False when a copy has started meanwhile.
        """
        values = {"state": "scheduled", "queued_dttm": None, "queued_by_job_id": None}
        change = update(TaskInstance).where(TaskInstance.id == ti_id, TaskInstance.state == "queued")
        change = change.values(**values, scheduled_dttm=datetime.now(UTC)).execution_options(synchronize_session=False)
        changed = self._session.execute(change).rowcount
        self._session.commit()
        return bool(changed)


@contextmanager
def open_ledger() -> Iterator[Ledger]:
    with create_session(scoped=False) as session:
        yield Ledger(session)
