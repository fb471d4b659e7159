"""The scheduler: it makes the runs that are due, starts those that have room, and drives those that have no owner.

All that it knows of a Dag comes from the database. Any number may run at once.
"""

import logging
import time
from collections.abc import Callable
from typing import Any

import sqlalchemy as sql

from shunter.plugins import Change
from shunter.scheduler import states
from shunter.scheduler.dags.catalog import ACTIVE, lock_dag, queue_run
from shunter.scheduler.dags.components import SCHEDULER, Presence
from shunter.scheduler.dags.timetable import decode_timetable
from shunter.scheduler.database import DatabaseError
from shunter.scheduler.installation import Installation
from shunter.scheduler.live import Finished, Run
from shunter.scheduler.loop import Loop
from shunter.scheduler.ownership import (
    LEASE_SECONDS,
    Lease,
    Owned,
    describe_owner,
    is_dead,
    let_go,
    take_over,
    this_process,
)
from shunter.scheduler.runs import destinations
from shunter.scheduler.tables import dags, runs, tasks
from shunter.sdk.errors import ShunterError

_POLL = 0.2
_OWNER_CHECK = 2.0
_REFUSAL_PAUSE = 60.0
# Runs that are under way get a turn at least this often, however many are to be started.
_BUSY_LIMIT = 0.1
log = logging.getLogger(__name__)


def _count(*in_states: str) -> sql.ScalarSelect[int]:
    of_dag = sql.select(sql.func.count()).where(
        runs.c.state.in_(map(sql.literal, in_states)), runs.c.dag_id == dags.c.dag_id
    )
    return of_dag.scalar_subquery()


_DUE = (dags.c.state == ACTIVE) & (dags.c.paused == 0) & (dags.c.next_run <= sql.bindparam("now"))
_DUE &= _count(states.QUEUED, states.RUNNING) < dags.c.max_active_runs
_ROOM = dags.c.max_active_runs - _count(states.RUNNING)
_STARTABLE = dags.c.dag_id.in_(sql.select(runs.c.dag_id).where(runs.c.state == states.QUEUED).correlate(None)) & (
    _ROOM > 0
)
_DRIVEN = (runs.c.state == states.RUNNING) & runs.c.dag_id.is_not(None)


class Scheduler:
    def __init__(self, installation: Installation) -> None:
        self._database, self._executors = installation.database, installation.executors
        self._settings, self._listeners = installation.settings, installation.listeners
        self._loop = Loop(installation.settings, self._database, self._executors, self)
        self._loop.on_move = installation.tell_listeners
        self.presence = Presence(self._database, SCHEDULER)
        self._next_poll = self._next_owner_check = 0.0
        self._last_answer, self._trust_leases_at = time.monotonic(), 0.0
        self._refused: dict[int, float] = {}
        self._orphaned = _DRIVEN & (runs.c.owner.is_(None) | (runs.c.lease_until < self._database.now))
        self._anything_to_do = sql.select(
            sql.exists().select_from(dags).where(_DUE),
            sql.exists().select_from(dags).where(_STARTABLE),
            sql.exists().select_from(runs).where(self._orphaned),
        )

    def turn(self) -> None:
        self._loop.turn(self._next_poll - time.monotonic())
        if time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _POLL
            self._poll()

    def close(self) -> None:
        self._loop.close()

    def _poll(self) -> None:
        with self._database.read() as connection:
            due, startable, orphaned = connection.execute(self._anything_to_do, {"now": time.time()}).one()
        if time.monotonic() > self._last_answer + LEASE_SECONDS / 3:
            # The database may have been away for everyone, so owners get time to renew.
            self._trust_leases_at = time.monotonic() + LEASE_SECONDS / 2
        self._last_answer = time.monotonic()
        if due:
            self._for_each(sql.select(dags.c.dag_id).where(_DUE).order_by(dags.c.next_run), self._queue_scheduled)
        if due or startable:
            self._for_each(sql.select(dags.c.dag_id).where(_STARTABLE), self._start_queued)
        if due or startable or orphaned:
            free = self._orphaned if time.monotonic() > self._trust_leases_at else _DRIVEN & runs.c.owner.is_(None)
            self._for_each(sql.select(runs.c.id).where(free).order_by(runs.c.id), self._adopt)
        if time.monotonic() >= self._next_owner_check:
            self._next_owner_check = time.monotonic() + _OWNER_CHECK
            self._for_each(
                sql.select(runs.c.owner).where(_DRIVEN, runs.c.owner != this_process()).distinct(), self._succeed
            )

    def _for_each(self, found: sql.Select[Any], act: Callable[[Any], None]) -> None:
        began = time.monotonic()
        with self._database.read() as connection:
            keys = connection.scalars(found, {"now": time.time()}).all()
        for key in keys:
            act(key)
            if time.monotonic() > began + _BUSY_LIMIT:
                self._next_poll = 0
                return

    def _queue_scheduled(self, dag_id: str) -> None:
        now = time.time()
        with self._database.write() as connection:
            dag = lock_dag(connection, dag_id)
            # Another scheduler may have been first.
            if dag and connection.scalar(sql.select(dags.c.dag_id).where(dags.c.dag_id == dag_id, _DUE), {"now": now}):
                timetable = decode_timetable(dag.timetable)
                moment = timetable.due(dag.next_run, now)
                queue_run(self._database, connection, dag, {}, moment)
                moved_on = {"last_scheduled": moment, "next_run": timetable.after(moment)}
                connection.execute(dags.update().where(dags.c.dag_id == dag_id).values(moved_on))
                self._next_poll = 0  # It may have more to catch up on.
        self._database.make_durable()

    def _start_queued(self, dag_id: str) -> None:
        queued = (runs.c.dag_id == dag_id) & (runs.c.state == states.QUEUED)
        with self._database.write() as connection:
            lock_dag(connection, dag_id)
            room = connection.execute(sql.select(_ROOM).where(dags.c.dag_id == dag_id)).scalar_one()
            oldest = sql.select(runs.c.id, runs.c.team).where(queued).order_by(runs.c.id).limit(min(max(room, 0), 100))
            started = connection.execute(oldest).all()
            connection.execute(
                runs.update().where(queued, runs.c.id.in_([run for run, _ in started])).values(state=states.RUNNING)
            )
        for run, team in started:
            log.info("run %d of %s has started", run, dag_id)
            self._listeners.tell(Change(dag_id, run, team, states.RUNNING))

    def _succeed(self, owner: str) -> None:
        """An owner that is seen to be dead need not be waited for until its leases end."""
        if is_dead(owner):
            log.warning("%s has died. Its runs are taken over.", describe_owner(owner))
            with self._database.write() as connection:
                connection.execute(runs.update().where(_DRIVEN, runs.c.owner == owner).values(owner=None))

    def _adopt(self, run: int) -> None:
        if run in self._loop.runs or time.monotonic() < self._refused.get(run, 0):
            return
        self._refused.pop(run, None)
        try:
            lease = take_over(self._database, run)
        except Owned:
            return
        with self._database.write() as connection:
            if connection.scalar(sql.select(runs.c.state).where(runs.c.id == run)) != states.RUNNING:
                let_go(connection, [lease])  # Another scheduler has seen it through meanwhile.
                return
        try:
            self._settings.for_team(lease.team).validate()
            for entry, queue in destinations(self._database, self._executors, run, failed_too=False):
                self._executors.instance(entry).slots(queue)
        except DatabaseError:
            raise
        except ShunterError as error:
            self._refuse(lease, error)
        else:
            self._loop.drive(lease)

    def _refuse(self, lease: Lease, error: ShunterError) -> None:
        """Our settings cannot send its tasks. It fails, unless some are out there for another scheduler to adopt."""
        log.error("run %d cannot be driven: %s", lease.run, error)
        ours = tasks.c.run_id == lease.run
        with self._database.write() as connection:
            if connection.scalar(sql.select(tasks.c.seq).where(ours, tasks.c.attempts > 0).limit(1)):
                self._refused[lease.run] = time.monotonic() + _REFUSAL_PAUSE
                let_go(connection, [lease])
                return
            connection.execute(
                tasks.update().where(ours).values(state=states.FAILED, reason=str(error), since=time.time())
            )
            let_go(connection, [lease], states.FAILED)
            dag_id = connection.execute(sql.select(runs.c.dag_id).where(runs.c.id == lease.run)).scalar_one()
        self._listeners.tell(Change(dag_id, lease.run, lease.team, states.FAILED, reason=str(error)))

    def tasks_finished(self, finished: list[Finished]) -> None:
        for each in finished:
            if each.state == states.FAILED:
                log.info("run %d: task %s failed: %s", each.run.id, each.id, each.reason)

    def run_ended(self, run: Run) -> None:
        self._next_poll = 0  # A queued run may have room now.
        if run.state is None:
            log.warning("run %d was taken over by another process", run.id)
        else:
            log.info("run %d of %s has ended: %s", run.id, run.dag and run.dag.dag_id, run.state)

    def notice(self, text: str) -> None:
        log.warning("%s", text)
