"""One transaction of the run loop: every change of a task's state, and what must follow once it is committed."""

import heapq
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
import sqlalchemy as sql

from shunter.broker_config.options import core
from shunter.broker_config.settings import Settings
from shunter.executor import Executor, Report
from shunter.executor.routing import Destination
from shunter.scheduler import logs, states
from shunter.scheduler.bulk import Bulk, Row
from shunter.scheduler.database import Record, in_batches
from shunter.scheduler.lanes import Lanes
from shunter.scheduler.live import READY_COLUMNS, Finished, Flight, Ready, Run
from shunter.scheduler.loading import decode_task, insert_edges, insert_tasks, task_row
from shunter.scheduler.ownership import Renewal
from shunter.scheduler.states import Cancel
from shunter.scheduler.tables import attempts, edges, tasks, waits
from shunter.sdk import Attempt, Chunk, Outcome, Started, Task
from shunter.sdk.errors import quote

_SHORT_OUTPUT = 64 << 10
_CANCEL_AT_ONCE = 5000
_encode = msgspec.json.Encoder().encode
_insert_attempts = Bulk.insert(attempts, "run_id", "seq", "number", "state", "ended_at", "outcome")
_mark_queued = Bulk.update(tasks, "state", "since", "attempts", "worker", "delivery", "restarts")
_mark_running = Bulk.update(tasks, "state", "since", "worker", "delivery", "restarts")
_mark_ended = Bulk.update(tasks, "state", "since", "failures", "reason", "worker", "delivery")
_mark_unsent = Bulk.update(tasks, "state", "since", "waiting_on", "reason")
_count_down = Bulk.update(tasks, "waiting_on")

_OF_RUN = tasks.c.run_id == sql.bindparam("run")
_ROW = (
    *READY_COLUMNS,
    tasks.c.name,
    tasks.c.state,
    tasks.c.waiting_on,
    tasks.c.executor,
    tasks.c.queue,
    tasks.c.cancel,
)
_BY_SEQ = sql.select(*_ROW).where(_OF_RUN, tasks.c.seq.in_(sql.bindparam("seqs", expanding=True)))
_DOWNSTREAM = sql.select(edges.c.upstream, edges.c.downstream).where(
    edges.c.run_id == sql.bindparam("run"), edges.c.upstream.in_(sql.bindparam("seqs", expanding=True))
)


class Addition(NamedTuple):
    """A task for an open run. It may come only after tasks that were added before it."""

    run: Run
    seq: int
    task: Task
    spec: bytes
    destination: Destination
    after: Sequence[int] = ()


class TakenOver(Exception):
    def __init__(self, run: Run) -> None:
        self.run = run


@dataclass
class Effects:
    """To be carried out after the commit."""

    submit: dict[Executor, list[Attempt]] = field(default_factory=lambda: defaultdict(list))
    cancel: dict[Executor, list[Attempt]] = field(default_factory=lambda: defaultdict(list))
    finished: list[Finished] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    #: Tasks of Dags that have entered a state which is not final: the run, task, state and reason.
    moves: list[tuple[Run, str, str, str | None]] = field(default_factory=list)


class Step:
    """It changes what is in memory as it goes. If the transaction fails, that must be read again."""

    def __init__(self, connection: sql.Connection, lanes: Lanes, renew: Renewal, settings: Settings) -> None:
        self.connection = connection
        self.effects = Effects()
        self.touched: set[Run] = set()
        self._lanes, self._renew, self._settings = lanes, renew, settings
        self._now = time.time()
        #: Left for DagStep: attempts that have begun a wait, and those to complete before they are sent.
        self._waiting: list[tuple[Flight, Outcome]] = []
        self._of_dags: list[Flight] = []

    def guard(self, run: Run) -> None:
        """Comes before any write for a run."""
        if run not in self.touched:
            if not self._renew(self.connection, run.lease):
                raise TakenOver(run)
            self.touched.add(run)

    def end_waits(self, runs: Iterable[Run]) -> None:
        """For DagStep."""

    def follow_up(self) -> None:
        """For DagStep. It comes last."""

    def add(self, additions: Sequence[Addition]) -> None:
        insert_tasks(self.connection, [self._admit(each) for each in additions if not each.after])
        for each in additions:
            if each.after:
                self._add_dependent(each)

    def _admit(self, addition: Addition, waiting_on: int = 0) -> Row:
        run, seq, task, spec, to, _ = addition
        self.guard(run)
        run.total += 1
        if not waiting_on:
            self._lanes.backlog(run, to.entry.label, to.queue).push(Ready(-task.priority, seq, task))
        return task_row(run.id, seq, task, spec, to, waiting_on)

    def _add_dependent(self, addition: Addition) -> None:
        run = addition.run
        self.guard(run)
        run.has_edges = True
        blocking = [row for row in self._rows(run, addition.after) if row.state != states.SUCCESS]
        insert_tasks(self.connection, [self._admit(addition, len(blocking))])
        insert_edges(self.connection, [(run.id, upstream, addition.seq) for upstream in addition.after])
        self.fail_downstream(run, {row.seq: row.name for row in blocking if row.state in states.FINAL})

    def record(self, report: Report) -> None:
        """News of attempts that are not ours, such as a late result of an earlier one, changes nothing."""
        flights = self._lanes.flights
        logs.insert_output(self.connection, [row for chunk in report.output if (row := self._output_row(chunk))])
        ended = {outcome.attempt: outcome for outcome in report.ended if outcome.attempt in flights}
        starts = []
        for start in report.started:
            if flight := flights.get(start.attempt):
                if flight.backlog.run.dag and flight.delivery != start.delivery:
                    self.effects.moves.append((flight.backlog.run, str(flight.attempt.task.id), states.RUNNING, None))
                if start.attempt not in ended:
                    starts.append(start)
        _mark_running(self.connection, [self._start_row(start) for start in starts])
        self._end([(flights[attempt], outcome) for attempt, outcome in ended.items()])

    def _start_row(self, start: Started) -> Row:
        flight = self._lanes.flights[start.attempt]
        run = flight.backlog.run
        self.guard(run)
        if flight.delivery and flight.delivery != start.delivery:
            flight.restarts += 1
            self.effects.notices.append(
                f"task {flight.attempt.task.id} lost its worker, and has started again on {start.worker}"
            )
        flight.delivery = start.delivery
        return states.RUNNING, self._now, start.worker, start.delivery, flight.restarts, run.id, flight.seq

    def _output_row(self, chunk: Chunk) -> Row | None:
        flight = self._lanes.flights.get(chunk.attempt)
        if flight is None:
            return None
        run, key = flight.backlog.run, (chunk.delivery, chunk.stream)
        self.guard(run)
        if flight.ends is None:
            flight.ends = logs.stored_ends(self.connection, run.id, flight.seq, flight.attempt.number)
        if (repeated := flight.ends.get(key, 0) - chunk.offset) > 0:
            chunk = replace(chunk, offset=chunk.offset + repeated, data=chunk.data[repeated:], cut=None)
        if not chunk.data:
            return None
        flight.ends[key] = chunk.offset + len(chunk.data)
        if flight.chunks is not None:
            flight.chunks = (
                [*flight.chunks, chunk] if flight.ends[key] <= _SHORT_OUTPUT and len(flight.chunks) < 16 else None
            )
        return run.id, flight.seq, flight.attempt.number, *key, chunk.offset, chunk.data, chunk.cut

    def _end(self, endings: list[tuple[Flight, Outcome]]) -> None:
        attempt_rows, task_rows = [], []
        succeeded: dict[Run, list[int]] = defaultdict(list)
        failed: dict[Run, dict[int, str]] = defaultdict(dict)
        for flight, outcome in endings:
            backlog, seq, attempt = flight.backlog, flight.seq, flight.attempt
            run, name = backlog.run, str(attempt.task.id)
            self.guard(run)
            self._lanes.remove(flight)
            state, since = self._next_state(flight, outcome)
            reason = outcome.reason.replace("\0", "\\x00")
            ending = state if outcome.wait else outcome.state
            attempt_rows.append((run.id, seq, attempt.number, ending, self._now, _encode(outcome)))
            task_rows.append((state, since, flight.failures, reason, outcome.worker, outcome.delivery, run.id, seq))
            if state not in states.FINAL:
                if state == states.RETRY:
                    heapq.heappush(run.retries, (since, seq))
                else:
                    self._waiting.append((flight, outcome))
                if run.dag:
                    self.effects.moves.append((run, name, state, reason))
                continue
            self._finish(
                Finished(
                    run,
                    seq,
                    name,
                    state,
                    reason,
                    attempt.number,
                    backlog.executor,
                    backlog.queue,
                    outcome,
                    flight.chunks,
                )
            )
            if run.has_edges and state == states.SUCCESS:
                succeeded[run].append(seq)
            elif run.has_edges and not (state == states.CANCELLED and flight.cancel == Cancel.INTERRUPTED):
                failed[run][seq] = name
        _insert_attempts(self.connection, attempt_rows)
        _mark_ended(self.connection, task_rows)
        for run, seqs in succeeded.items():
            self._release_downstream(run, seqs)
        for run, names in failed.items():
            self.fail_downstream(run, names)

    def _next_state(self, flight: Flight, outcome: Outcome) -> tuple[str, float]:
        if outcome.state == states.CANCELLED and flight.cancel == Cancel.WITHDRAWN:
            return states.RETRY, self._now
        if outcome.wait and flight.backlog.run.dag:
            if flight.cancel > Cancel.NONE:
                outcome.reason = "cancelled as it began to wait"
                return states.CANCELLED, self._now
            outcome.reason = f"deferred to {outcome.wait.class_name}" if outcome.wait.trigger else "asked for input"
            return states.DEFERRED if outcome.wait.trigger else states.AWAITING_INPUT, self._now
        if outcome.state != states.FAILED:
            return outcome.state, self._now
        flight.failures += 1
        task = flight.attempt.task
        if flight.failures > task.retries:
            return states.FAILED, self._now
        if flight.cancel > Cancel.NONE:
            return states.CANCELLED, self._now
        settings = self._settings.for_team(flight.attempt.team)
        # The jitter keeps tasks that failed together from all coming back together.
        delay = settings.get(core.RETRY_DELAY) * 2.0 ** min(flight.failures - 1, 64) * random.uniform(1, 1.1)
        delay = min(delay, settings.get(core.MAX_RETRY_DELAY))
        if flight.backlog.run.dag:
            delay = task.kwargs.get("retry_delay", delay)
        self.effects.notices.append(
            f"task {task.id} failed ({outcome.reason}); retry {flight.failures} of {task.retries} in {delay:.1f} s"
        )
        return states.RETRY, self._now + delay

    def _finish(self, finished: Finished) -> None:
        finished.run.finished[finished.state] += 1
        self.effects.finished.append(finished)

    def _rows(self, run: Run, seqs: Iterable[int]) -> Iterable[Record]:
        for batch in in_batches(seqs):
            yield from self.connection.execute(_BY_SEQ, {"run": run.id, "seqs": batch}).all()

    def _downstream(self, run: Run, seqs: Iterable[int]) -> Iterable[Record]:
        for batch in in_batches(seqs):
            yield from self.connection.execute(_DOWNSTREAM, {"run": run.id, "seqs": batch}).all()

    def _make_ready(self, run: Run, row: Record) -> Row:
        ready = Ready(row.urgency, row.seq, decode_task(row.spec), row.attempts, row.failures)
        self._lanes.backlog(run, row.executor, row.queue).push(ready)
        return states.READY, self._now, 0, None, run.id, row.seq

    def _release_downstream(self, run: Run, succeeded: list[int]) -> None:
        counts = Counter(downstream for _, downstream in self._downstream(run, succeeded))
        ready, still_waiting = [], []
        for row in self._rows(run, counts):
            left = row.waiting_on - counts[row.seq]
            if left == 0 and row.state == states.WAITING:
                ready.append(self._make_ready(run, row))
            else:
                still_waiting.append((left, run.id, row.seq))
        _mark_unsent(self.connection, ready)
        _count_down(self.connection, still_waiting)

    def fail_downstream(self, run: Run, names: dict[int, str]) -> None:
        """`names` has the tasks that ended without success, by seq."""
        while names:
            causes = {downstream: names[upstream] for upstream, downstream in self._downstream(run, names)}
            blocked = [row for row in self._rows(run, causes) if row.state == states.WAITING]
            for row in blocked:
                self._finish_unsent(run, row, states.UPSTREAM_FAILED, f"task {quote(causes[row.seq])} did not succeed")
            self._store_unsent(blocked)
            names = {row.seq: causes[row.seq] for row in blocked}

    def _finish_unsent(self, run: Run, row: Record, state: str, reason: str) -> None:
        self._finish(Finished(run, row.seq, row.name, state, reason, row.attempts, row.executor, row.queue))

    def _store_unsent(self, rows: Sequence[Record]) -> None:
        """Those just finished."""
        latest = zip(self.effects.finished[len(self.effects.finished) - len(rows) :], rows, strict=True)
        _mark_unsent(
            self.connection, [(f.state, self._now, row.waiting_on, f.reason, f.run.id, f.seq) for f, row in latest]
        )

    def wake_retries(self, run: Run) -> None:
        due = []
        while run.retries and run.retries[0][0] <= self._now:
            due.append(heapq.heappop(run.retries)[1])
        if due:
            self.guard(run)
            self._wake(run, due, (states.RETRY,))

    def _wake(self, run: Run, seqs: list[int], from_states: tuple[str, ...]) -> None:
        rows = [row for row in self._rows(run, seqs) if row.state in from_states]
        _mark_unsent(self.connection, [self._make_ready(run, row) for row in rows])

    def cancel_marked(self, run: Run) -> bool:
        """Returns whether there may be more to cancel. Until there is not, the run's tasks must not be sent."""
        self.guard(run)
        marked = sql.select(*_ROW).where(tasks.c.run_id == run.id, tasks.c.cancel > Cancel.NONE.value)
        for row in self.connection.execute(marked.where(tasks.c.state.in_(states.SENT))).all():
            flight = self._lanes.flights[run.attempt(row.seq, row.attempts, Task()).id]
            if flight.cancel <= Cancel.NONE:
                self.effects.cancel[self._lanes.executor(flight)].append(flight.attempt)
            flight.cancel = row.cancel
        rows = self.connection.execute(marked.where(tasks.c.state.in_(states.UNSENT)).limit(_CANCEL_AT_ONCE)).all()
        for row in rows:
            self._finish_unsent(
                run, row, states.CANCELLED, f"cancelled {'while it waited' if row.attempts else 'before it started'}"
            )
        self._store_unsent(rows)
        for seqs in in_batches(row.seq for row in rows if row.state in (states.DEFERRED, states.AWAITING_INPUT)):
            self.connection.execute(
                waits.update().where(waits.c.run_id == run.id, waits.c.seq.in_(seqs)).values(state=states.CLOSED)
            )
        for backlog in run.backlogs.values():
            backlog.forget()
        if len(rows) == _CANCEL_AT_ONCE:
            return True
        self.fail_blocked(run)
        self._lanes.recheck()
        return False

    def fail_blocked(self, run: Run) -> None:
        """End the tasks that wait for one that has ended without success."""
        if run.has_edges:
            unsuccessful = tasks.c.state.in_((states.FAILED, states.CANCELLED, states.UPSTREAM_FAILED))
            found = sql.select(tasks.c.seq, tasks.c.name).where(tasks.c.run_id == run.id, unsuccessful)
            self.fail_downstream(run, {row.seq: row.name for row in self.connection.execute(found)})

    def dispatch(self) -> None:
        rows = []
        changed, self._lanes.changed = self._lanes.changed, set()
        for lane in changed:
            for backlog, ready in lane.take(self.connection):
                run, number = backlog.run, ready.attempts + 1
                self.guard(run)
                flight = Flight(run.attempt(ready.seq, number, ready.task), backlog, ready.seq, ready.failures)
                self._lanes.add(flight)
                if run.dag:
                    self._of_dags.append(flight)
                else:
                    self.effects.submit[lane.executor].append(flight.attempt)
                rows.append((states.QUEUED, self._now, number, None, None, 0, run.id, ready.seq))
        _mark_queued(self.connection, rows)
