"""The triggerer: it takes the triggers of its team and queues, and stores their events for the scheduler."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sql

from shunter.broker_config.options import core
from shunter.broker_config.options.dags import TRIGGERER_CAPACITY
from shunter.broker_config.waker import Waker
from shunter.scheduler import states
from shunter.scheduler.bulk import Bulk
from shunter.scheduler.dags.attempts import decode_wait
from shunter.scheduler.dags.components import TRIGGERER, Presence, live_components
from shunter.scheduler.dags.host_pool import Code, Trigger, TriggerHosts
from shunter.scheduler.dags.waits import ANY_TEAM, WITH_TASK
from shunter.scheduler.database import DatabaseError, Record
from shunter.scheduler.installation import Installation
from shunter.scheduler.tables import runs, tasks, waits

_POLL = 0.2
_REVIEW_INTERVAL = 2.0
_CLAIM_AT_ONCE = 500
_KEY = (waits.c.run_id, waits.c.seq, waits.c.number)
_OPEN = (waits.c.state == states.OPEN) & (waits.c.kind == states.DEFERRED)
_DETAILS = sql.select(*_KEY, waits.c.spec, tasks.c.name, runs.c.bundle, runs.c.bundle_version, runs.c.dag_version)
_DETAILS = _DETAILS.select_from(WITH_TASK.join(runs, runs.c.id == waits.c.run_id))
_take = Bulk.update(waits, "triggerer")
# Only the first ending counts, whoever brings it.
_END = (
    waits.update()
    .where(_OPEN, *(column == sql.bindparam(f"our_{column.name}") for column in _KEY))
    .values(state=states.OVER)
)


class Triggerer:
    def __init__(self, installation: Installation, team: str | None, queues: Sequence[str]) -> None:
        if team is not None:
            installation.settings.for_team(team)
            installation.executors.check_team(team)
        settings = installation.settings.for_team(team)
        self._database, self._capacity = installation.database, settings.get(TRIGGERER_CAPACITY)
        self._waker = Waker()
        self._hosts = TriggerHosts(settings, self._waker.wake)
        self._free = _OPEN & waits.c.triggerer.is_(None)
        if teams_are_on := settings.get(core.MULTI_TEAM):
            self._free &= waits.c.team == team
        if queues:
            self._free &= waits.c.queue.in_(queues)
        self._any_free = sql.select(waits.c.seq).where(self._free).limit(1)
        self.presence = Presence(self._database, TRIGGERER, team if teams_are_on else ANY_TEAM, queues)
        self._ours = _OPEN & (waits.c.triggerer == self.presence.id)
        self._next_review = self._next_claim = 0.0
        #: For each bundle and file, a number for each Dag version seen. Files with the same number share a process.
        self._editions: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)

    def turn(self) -> None:
        self._waker.wait(self._next_claim - time.monotonic())
        self._hosts.listen()
        self._store_endings()
        if time.monotonic() >= self._next_review:
            self._review()
            self._next_review = time.monotonic() + _REVIEW_INTERVAL
        if time.monotonic() >= self._next_claim:
            self._next_claim = time.monotonic() + _POLL
            self._claim()

    def close(self) -> None:
        self._hosts.listen()
        self._hosts.close()
        with suppress(DatabaseError):
            self._store_endings()
            self._release(self.presence.id)

    def _store_endings(self) -> None:
        if self._hosts.endings:
            rows = [
                dict(
                    zip(("our_run_id", "our_seq", "our_number"), map(int, key.split("-")), strict=True),
                    event=event,
                    error=error,
                )
                for key, event, error in self._hosts.endings
            ]
            with self._database.write() as connection:
                connection.execute(_END, rows)
            self._hosts.endings.clear()

    def _claim(self) -> None:
        room = min(self._capacity - len(self._hosts.triggers), _CLAIM_AT_ONCE)
        with self._database.read() as connection:
            if room <= 0 or connection.scalar(self._any_free) is None:
                return
        with self._database.write() as connection:
            self.presence.renew(connection)
            free = sql.select(*_KEY).where(self._free).limit(room).with_for_update(skip_locked=True)
            keys = connection.execute(free).all()
            _take(connection, [(self.presence.id, *key) for key in keys])
            by_run = {run: [key.seq for key in keys if key.run_id == run] for run in {key.run_id for key in keys}}
            rows = [
                row
                for run, seqs in by_run.items()
                for row in connection.execute(_DETAILS.where(self._ours, waits.c.run_id == run, waits.c.seq.in_(seqs)))
            ]
        self._start(rows)
        if len(keys) == room:
            self._next_claim = 0

    def _start(self, rows: Sequence[Record]) -> None:
        for row in rows:
            if _key(row) not in self._hosts.triggers:
                wait = decode_wait(row.spec)
                editions = self._editions[row.bundle, wait.file] if wait.file and not row.bundle_version else {}
                code = Code(row.bundle, row.bundle_version, editions.setdefault(row.dag_version, len(editions)))
                label = f"the trigger {wait.class_name} of task {row.name} in run {row.run_id}"
                self._hosts.start(Trigger(_key(row), wait, code, label))

    def _review(self) -> None:
        """Free the triggers of triggerers that have died, and stop those of ours that nobody waits for any more."""
        counted = sql.select(waits.c.triggerer, sql.func.count()).where(_OPEN).group_by(waits.c.triggerer)
        with self._database.read() as connection:
            counts = {holder: count for holder, count in connection.execute(counted) if holder}
        if others := counts.keys() - {self.presence.id}:
            for dead in others - {each.id for each in live_components(self._database, TRIGGERER)}:
                self._release(dead)
        if counts.get(self.presence.id, 0) != len(self._hosts.triggers):
            with self._database.read() as connection:
                rows = connection.execute(_DETAILS.where(self._ours)).all()
            for key in self._hosts.triggers.keys() - set(map(_key, rows)):
                self._hosts.stop(key)
            self._start(rows)

    def _release(self, triggerer: str) -> None:
        with self._database.write() as connection:
            connection.execute(waits.update().where(_OPEN, waits.c.triggerer == triggerer).values(triggerer=None))


def _key(row: Record) -> str:
    return f"{row.run_id}-{row.seq}-{row.number}"
