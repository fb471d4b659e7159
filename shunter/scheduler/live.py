"""What the loop keeps in memory: its runs, their next tasks, and the attempts that executors have."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sql

from shunter.scheduler import logs, states
from shunter.scheduler.database import Database
from shunter.scheduler.grants import grant_for
from shunter.scheduler.loading import decode_task
from shunter.scheduler.ownership import Lease
from shunter.scheduler.tables import tasks
from shunter.sdk import Attempt, Chunk, Outcome, Task
from shunter.sdk.outcome import STREAMS, Stream

_PAGE = 256
_MAX_IN_MEMORY = 20_000


class Ready(NamedTuple):
    """Sorts in the order of dispatch."""

    urgency: int
    seq: int
    task: Task
    attempts: int = 0
    failures: int = 0


READY_COLUMNS = (tasks.c.urgency, tasks.c.seq, tasks.c.spec, tasks.c.attempts, tasks.c.failures)
_NEXT_PAGE = (
    sql.select(*READY_COLUMNS)
    .where(
        tasks.c.state == states.READY,
        *(tasks.c[name] == sql.bindparam(name) for name in ("run_id", "executor", "queue")),
    )
    .where(sql.tuple_(tasks.c.urgency, tasks.c.seq) > sql.tuple_(sql.bindparam("urgency"), sql.bindparam("seq")))
    .order_by(tasks.c.urgency, tasks.c.seq)
    .limit(_PAGE)
)


class Backlog:
    """A run's ready tasks for one queue. The first few are in memory; the database has them all."""

    def __init__(self, run: Run, executor: str, queue: str) -> None:
        self.run, self.executor, self.queue = run, executor, queue
        self.in_flight = 0
        self._heap: list[Ready] = []
        #: Ready tasks that sort after this are in the database only. None: there are none.
        self._horizon: tuple[int, int] | None = None

    def forget(self) -> None:
        """The database has changed. Call only while no task that was taken is still `ready` there."""
        self._heap, self._horizon = [], (-(2**31) + 1, 0)

    def push(self, ready: Ready) -> None:
        if self._horizon is None or ready[:2] <= self._horizon:
            heapq.heappush(self._heap, ready)
            if len(self._heap) > _MAX_IN_MEMORY:
                self._heap = heapq.nsmallest(_MAX_IN_MEMORY // 2, self._heap)
                self._horizon = self._heap[-1][:2]

    def peek(self, connection: sql.Connection) -> Ready | None:
        if not self._heap and self._horizon:
            where = {"run_id": self.run.id, "executor": self.executor, "queue": self.queue}
            rows = connection.execute(_NEXT_PAGE, {**where, "urgency": self._horizon[0], "seq": self._horizon[1]})
            self._heap = [Ready(urgency, seq, decode_task(spec), *counts) for urgency, seq, spec, *counts in rows]
            self._horizon = self._heap[-1][:2] if len(self._heap) == _PAGE else None
        return self._heap[0] if self._heap else None

    def pop(self) -> Ready:
        return heapq.heappop(self._heap)

    def __bool__(self) -> bool:
        return bool(self._heap or self._horizon)


@dataclass(slots=True, eq=False)
class Flight:
    """An attempt that an executor has."""

    attempt: Attempt
    backlog: Backlog
    seq: int
    failures: int
    cancel: int = states.Cancel.NONE
    #: Its latest known start.
    delivery: int = 0
    #: How far each stream of each delivery is stored. None: ask the database.
    ends: dict[tuple[int, Stream], int] | None = field(default_factory=dict)
    #: All its output while that is short, to save reading it back.
    chunks: list[Chunk] | None = field(default_factory=list)
    restarts: int = 0


@dataclass(slots=True)
class Finished:
    """A task in its final state."""

    run: Run
    seq: int
    id: str
    state: str
    reason: str
    attempts: int
    executor: str
    queue: str
    #: Of its last attempt, if that is what ended it.
    outcome: Outcome | None = None
    chunks: list[Chunk] | None = None

    def output(self, database: Database, stream: Stream) -> Iterator[bytes]:
        outcome = self.outcome
        if outcome is None:
            return
        total = outcome.output_bytes[STREAMS.index(stream)]
        if self.chunks is not None:
            chunks = (each for each in self.chunks if each.stream == stream and each.delivery == outcome.delivery)
            yield from logs.with_cuts_stated(chunks, total=total)
        elif total or outcome.cause == "worker_lost":
            with database.read() as connection:
                chunks_stored = logs.read_chunks(
                    connection, self.run.id, self.seq, self.attempts, outcome.delivery, stream
                )
                yield from logs.with_cuts_stated(chunks_stored, total=total)


class Observer(Protocol):
    """Called in the loop's thread, after what it tells of has been stored."""

    def tasks_finished(self, finished: list[Finished]) -> None: ...

    def run_ended(self, run: Run) -> None:
        """`run.state` is its final state, or None if another process has taken it over."""

    def notice(self, text: str) -> None: ...


@dataclass
class DagRun:
    """What the run of a Dag has, beyond any other."""

    dag_id: str
    #: Its name, and the version that the run is pinned to.
    bundle: tuple[str, str | None]
    params: dict[str, Any]
    logical_date: float
    #: Whether any of its tasks may be waiting for a trigger or a person.
    has_waits: bool


@dataclass(eq=False)
class Run:
    lease: Lease
    #: More tasks may be added, so it does not end when those that it has are finished.
    open: bool = False
    state: str | None = states.RUNNING
    total: int = 0
    #: By final state.
    finished: Counter[str] = field(default_factory=Counter)
    has_edges: bool = False
    dag: DagRun | None = None
    cancel_requests: int = 0
    backlogs: dict[tuple[str, str], Backlog] = field(default_factory=dict)
    #: A heap of when each task in `retry` is due, and its seq.
    retries: list[tuple[float, int]] = field(default_factory=list)

    @property
    def id(self) -> int:
        return self.lease.run

    @property
    def unfinished(self) -> int:
        return self.total - self.finished.total()

    def attempt(self, seq: int, number: int, task: Task) -> Attempt:
        """The id depends on nothing else, so an owner that repeats a step after a crash sends no second attempt."""
        lease = self.lease
        attempt_id = f"{lease.token}-{seq}-{number}"
        grant = grant_for(lease.secret, attempt_id) if task.call else None
        return Attempt(attempt_id, task, str(lease.run), number, lease.team, lease.fence, grant)
