"""The run loop. It drives any number of runs, and wakes on news instead of sleeping.

Each turn is one transaction. Attempts are recorded before executors get them, and outcomes are acknowledged after they
are stored, so a crash at any point loses nothing.
"""

import heapq
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import sqlalchemy as sql

from shunter.broker_config.settings import Settings
from shunter.broker_config.waker import Waker
from shunter.executor import Executor, Report
from shunter.executor.routing import Executors
from shunter.scheduler import states
from shunter.scheduler.database import Database, DatabaseError, in_batches
from shunter.scheduler.keeper import Keeper
from shunter.scheduler.lanes import Lanes
from shunter.scheduler.live import Flight, Observer, Run
from shunter.scheduler.loading import decode_task
from shunter.scheduler.ownership import Lease, Renewal, let_go
from shunter.scheduler.runs import count_states, request_cancel
from shunter.scheduler.states import Cancel
from shunter.scheduler.step import Addition, Effects, Step, TakenOver
from shunter.scheduler.tables import edges, runs, tasks
from shunter.sdk import Attempt

if TYPE_CHECKING:
    from shunter.scheduler.dags.step import DagStep

_POLL = 0.5
_WAIT_POLL = 0.25
_ADD_AT_ONCE = 2000
_DATABASE_PATIENCE = 60.0


class Loop:
    """Any thread may call `add`, `cancel`, `seal` and `wake`. The rest is for the one that calls `turn`."""

    def __init__(
        self, settings: Settings, database: Database, executors: Executors, observer: Observer, sends: bool = True
    ) -> None:
        """A loop that does not send only records outcomes and carries out cancels."""
        self._sends = sends
        self.runs: dict[int, Run] = {}
        self._settings, self._database, self._executors, self._observer = settings, database, executors, observer
        self._lanes = Lanes(executors)
        self._renew = Renewal(database)
        self._waker = Waker()
        self.wake = executors.on_news = self._waker.wake
        self._keeper = Keeper(settings, database, lambda: [run.lease for run in list(self.runs.values())])
        #: Work stays in these until its transaction has been committed.
        self._orders: deque[Addition | Callable[[Step], None]] = deque()
        self._report = Report()
        self._to_load: set[Run] = set()
        self._cancelling: set[Run] = set()
        self._waits_over: set[Run] = set()
        #: Imported with the first run of a Dag, so that other runs start without it.
        self._dag_step: type[DagStep] | None = None
        #: Runs whose sent attempts are a former owner's. Those of any other run are with our executors already.
        self._inherited: set[Run] = set()
        #: Those of a step whose commit has not been seen to succeed.
        self._unconfirmed = Effects()
        #: Told of each task of a Dag that enters a state; and, with no task, of the end of a Dag's run.
        self.on_move: Callable[[Run, str | None, str, str | None], None] = lambda *_: None
        self._next_poll = self._next_wait_poll = 0.0
        self._failing_since: float | None = None

    def drive(self, lease: Lease, open: bool = False) -> Run:
        """Carry a run on from wherever it stands."""
        run = self.runs[lease.run] = Run(lease, open)
        self._to_load.add(run)
        self._inherited.add(run)
        self._keeper.clean_up_after(lease.team)
        self.wake()
        return run

    def add(self, addition: Addition) -> None:
        self._orders.append(addition)
        self.wake()

    def cancel(self, run: Run, why: Cancel, seqs: list[int] | None = None) -> None:
        def mark(step: Step) -> None:
            if run.id in self.runs:
                step.guard(run)
                request_cancel(step.connection, run.id, why, seqs)
                self._cancelling.add(run)

        self._order(mark)

    def seal(self, run: Run) -> None:
        """No more tasks will be added."""

        def close(step: Step) -> None:
            run.open = False
            if run.id in self.runs:
                step.guard(run)

        self._order(close)

    def _order(self, order: Callable[[Step], None]) -> None:
        self._orders.append(order)
        self.wake()

    @property
    def running(self) -> int:
        return sum(1 for flight in self._lanes.flights.values() if flight.delivery)

    def turn(self, timeout: float | None = None) -> None:
        """Wait for something to do, at most `timeout` seconds, and do it."""
        self._waker.wait(self._time_to_wait(timeout))
        if self._failing_since is None:
            for executor in self._executors.started():
                self._report.extend(executor.outcomes())
        for notice in self._report.notices:
            self._observer.notice(notice)
        self._report.notices = []
        try:
            self._poll()
            self._poll_waits()
            if self._has_work():
                self._advance()
            self._failing_since = None
        except TakenOver as taken:
            self._give_up(taken.run)
            self._start_afresh()
        except DatabaseError as error:
            self._start_afresh()  # First, because a scheduler carries on after our patience has run out.
            self._note_failure(error)

    def close(self) -> None:
        """Runs that have not ended are left without an owner."""
        self._keeper.close()
        self._executors.shutdown()
        with suppress(DatabaseError), self._database.write() as connection:
            let_go(connection, [run.lease for run in self.runs.values()])
        self._waker.close()

    def _time_to_wait(self, timeout: float | None) -> float | None:
        if self._failing_since is not None:
            return _POLL
        waits = [run.retries[0][0] - time.time() for run in self.runs.values() if run.retries]
        if self._has_work():
            waits.append(0)
        if self.runs:
            due = min(self._next_poll, self._next_wait_poll) if self._dag_step else self._next_poll
            waits.append(due - time.monotonic())
        return min(waits if timeout is None else [*waits, timeout], default=None)

    def _has_work(self) -> bool:
        retry_due = any(run.retries and run.retries[0][0] <= time.time() for run in self.runs.values())
        for_runs = self._to_load or self._cancelling or self._waits_over or retry_due
        return bool(self._report or self._orders or self._lanes.changed or for_runs)

    def _poll(self) -> None:
        """Look for what other processes have done to our runs."""
        if time.monotonic() < self._next_poll or not self.runs:
            return
        self._next_poll = time.monotonic() + _POLL
        self._lanes.recheck()
        found = sql.select(runs.c.id, runs.c.fence, runs.c.cancel_requests)
        with self._database.read() as connection:
            rows = {
                row.id: row
                for ids in in_batches(self.runs)
                for row in connection.execute(found.where(runs.c.id.in_(ids)))
            }
        for run in list(self.runs.values()):
            row = rows.get(run.id)
            if row is None or row.fence != run.lease.fence:
                self._give_up(run)
            elif row.cancel_requests != run.cancel_requests:
                run.cancel_requests = row.cancel_requests
                self._cancelling.add(run)

    def _poll_waits(self) -> None:
        if self._dag_step and time.monotonic() >= self._next_wait_poll:
            self._next_wait_poll = time.monotonic() + _WAIT_POLL
            self._waits_over.update(self._dag_step.with_waits_over(self._database, self.runs))

    def _advance(self) -> None:
        if self._to_load:
            self._load_runs()
        orders = [self._orders[index] for index in range(min(len(self._orders), _ADD_AT_ONCE))]
        with self._database.write() as connection:
            step = (self._dag_step or Step)(connection, self._lanes, self._renew, self._settings)
            self._unconfirmed = step.effects
            step.add([order for order in orders if isinstance(order, Addition) and order.run.id in self.runs])
            for order in orders:
                if callable(order):
                    order(step)
            self._cancelling = {run for run in self._cancelling if step.cancel_marked(run)}
            step.record(self._report)
            for run in self.runs.values():
                step.wake_retries(run)
            step.end_waits(self._waits_over)
            if not self._sends:
                self._lanes.changed.clear()
            elif not self._cancelling:
                step.dispatch()
            step.follow_up()
            ended = [run for run in step.touched if not run.open and not run.unfinished]
            for run in ended:
                let_go(connection, [run.lease], _final_state(run))
        for _ in orders:
            self._orders.popleft()
        self._keeper.acknowledge_once_durable(self._report.receipts)
        self._report, self._unconfirmed, self._waits_over = Report(), Effects(), set()
        self._carry_out(step.effects)
        for run in ended:
            self._end(run, _final_state(run))

    def _carry_out(self, effects: Effects) -> None:
        for executor, attempts in effects.submit.items():
            executor.submit(attempts)
        for executor, attempts in effects.cancel.items():
            executor.cancel(attempts)
        for notice in effects.notices:
            self._observer.notice(notice)
        for move in effects.moves:
            self.on_move(*move)
        for each in effects.finished if self._dag_step else ():
            if each.run.dag:
                self.on_move(each.run, each.id, each.state, each.reason)
        if effects.finished:
            self._observer.tasks_finished(effects.finished)

    def _load_runs(self) -> None:
        adopt: dict[Executor, list[Attempt]] = defaultdict(list)
        started: dict[str, int] = {}
        with self._database.read() as connection:
            for run in self._to_load:
                flights = self._load(connection, run)
                for flight in flights if run in self._inherited else ():
                    executor = self._lanes.executor(flight)
                    if flight.delivery and (lost := executor.lost_for_good(flight.attempt, flight.restarts)):
                        self._report.ended.append(lost)
                        continue
                    adopt[executor].append(flight.attempt)
                    if flight.delivery:
                        started[flight.attempt.id] = flight.delivery
            confirmed = self._sort_out_failed_commit(connection)
        self._cancelling |= self._to_load  # This also ends a run that has nothing left to do.
        self._to_load, self._inherited = set(), set()
        for executor, attempts in adopt.items():
            executor.adopt(attempts, started)
        self._carry_out(confirmed)

    def _load(self, connection: sql.Connection, run: Run) -> list[Flight]:
        self._lanes.drop(run)
        ours, counts = tasks.c.run_id == run.id, count_states(connection, run.id)
        run.total = counts.total()
        run.finished.clear()
        run.finished.update({state: counts[state] for state in states.FINAL})
        run.has_edges = (
            connection.scalar(sql.select(edges.c.upstream).where(edges.c.run_id == run.id).limit(1)) is not None
        )
        retrying = sql.select(tasks.c.since, tasks.c.seq).where(ours, tasks.c.state == states.RETRY)
        run.retries = [(due, seq) for due, seq in connection.execute(retrying)]
        heapq.heapify(run.retries)
        lanes = sql.select(tasks.c.executor, tasks.c.queue).where(ours, tasks.c.state == states.READY).distinct()
        for executor, queue in connection.execute(lanes):
            self._lanes.backlog(run, executor, queue).forget()
        flights = []
        sent = sql.select(tasks).where(ours, tasks.c.state.in_(states.SENT)).order_by(tasks.c.urgency, tasks.c.seq)
        for row in connection.execute(sent):
            attempt = run.attempt(row.seq, row.attempts, decode_task(row.spec))
            backlog = self._lanes.backlog(run, row.executor, row.queue)
            cancel = min(row.cancel, Cancel.NONE)  # A mark to cancel is read, and acted on, by the next step.
            facts = row.seq, row.failures, cancel, row.delivery or 0
            flights.append(Flight(attempt, backlog, *facts, ends=None, chunks=None, restarts=row.restarts))
            self._lanes.add(flights[-1])
        if run.lease.dag_id:
            from shunter.scheduler.dags.step import DagStep

            self._dag_step = DagStep
            DagStep.load(connection, run, counts, flights)
        return flights

    def _sort_out_failed_commit(self, connection: sql.Connection) -> Effects:
        """A commit whose reply was lost may have gone through. Returns what it has left to be done."""

        def state(run: Run, seq: int) -> object:
            return connection.scalar(sql.select(tasks.c.state).where(tasks.c.run_id == run.id, tasks.c.seq == seq))

        confirmed = Effects()
        for each in self._unconfirmed.finished:
            if each.run.id in self.runs and state(each.run, each.seq) == each.state:
                confirmed.finished.append(each)
        for executor, attempts in self._unconfirmed.submit.items():
            if recorded := [attempt for attempt in attempts if attempt.id in self._lanes.flights]:
                confirmed.submit[executor] = recorded
        if self._failing_since is not None:
            for order in [self._orders[index] for index in range(min(len(self._orders), _ADD_AT_ONCE))]:
                if isinstance(order, Addition) and state(order.run, order.seq):
                    self._orders.remove(order)
        self._unconfirmed = Effects()
        return confirmed

    def _start_afresh(self) -> None:
        self._to_load = set(self.runs.values())

    def _note_failure(self, error: DatabaseError) -> None:
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            self._observer.notice(f"{error} Tasks that were sent run on. Trying again for {_DATABASE_PATIENCE:g} s.")
        elif time.monotonic() > self._failing_since + _DATABASE_PATIENCE:
            raise error

    def _give_up(self, run: Run) -> None:
        by_executor: dict[Executor, list[Attempt]] = defaultdict(list)
        for flight in self._lanes.flights_of(run):
            by_executor[self._lanes.executor(flight)].append(flight.attempt)
        for executor, attempts in by_executor.items():
            executor.release(attempts)
        # The new owner needs whatever the broker holds of this run, so none of this report may be acknowledged.
        self._report.receipts = []
        self._end(run, None)

    def _end(self, run: Run, state: str | None) -> None:
        run.state = state
        del self.runs[run.id]
        self._lanes.drop(run)
        self._to_load.discard(run)
        self._cancelling.discard(run)
        self._waits_over.discard(run)
        if state and run.dag:
            self.on_move(run, None, state, None)
        self._observer.run_ended(run)


def _final_state(run: Run) -> str:
    if run.finished[states.SUCCESS] == run.total:
        return states.SUCCESS
    return states.FAILED if run.finished[states.FAILED] else states.CANCELLED
