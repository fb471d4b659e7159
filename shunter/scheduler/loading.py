"""Put a run's tasks into the database. A run becomes visible only when all of them have been found sound."""

import time
from collections import defaultdict
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

import msgspec

from shunter.executor.routing import Destination, Executors
from shunter.scheduler import states
from shunter.scheduler.bulk import Bulk, Row
from shunter.scheduler.database import Database, in_batches
from shunter.scheduler.ownership import Lease, Renewal, create_run
from shunter.scheduler.runs import delete_run
from shunter.scheduler.tables import edges, runs, tasks
from shunter.scheduler.taskfile import BadTask
from shunter.sdk.errors import ShunterError, quote, suggest
from shunter.sdk.task import MAX_TASK_BYTES, Task

_ROWS_AT_ONCE = 5000
_BYTES_AT_ONCE = 16 << 20
_SUGGEST_AMONG = 10_000
_encode = msgspec.json.Encoder().encode
decode_task = msgspec.json.Decoder(Task).decode
insert_tasks = Bulk.insert(
    tasks, "run_id", "seq", "name", "spec", "executor", "queue", "urgency", "state", "waiting_on", "since"
)
insert_edges = Bulk.insert(edges, "run_id", "upstream", "downstream")


def encode_task(task: Task) -> bytes:
    spec = _encode(task.to_dict())
    if len(spec) > MAX_TASK_BYTES:
        raise ShunterError(
            f"a task may take {MAX_TASK_BYTES >> 20} MiB as JSON, found {len(spec):,} bytes. "
            "Put large data in storage, and pass its path."
        )
    return spec


def task_row(run: int, seq: int, task: Task, spec: bytes, to: Destination, waiting_on: int) -> Row:
    state = states.WAITING if waiting_on else states.READY
    return run, seq, task.id, spec, to.entry.label, to.queue, -task.priority, state, waiting_on, time.time()


def load_run(
    database: Database, executors: Executors, name: str, team: str | None, numbered: Iterable[tuple[int, Task]]
) -> Lease:
    """Raises BadTask for a task that cannot be run, and ShunterError for an executor that cannot be used."""
    executors.check_team(team)
    lease = create_run(database, name, team, states.LOADING)
    try:
        _Loader(database, executors, lease).load(numbered)
    except BaseException:
        delete_run(database, lease.run)
        raise
    return lease


class _Loader:
    def __init__(self, database: Database, executors: Executors, lease: Lease) -> None:
        self._database, self._executors, self._lease = database, executors, lease
        self._renew = Renewal(database)
        self._seqs: dict[str, int] = {}
        self._after: dict[int, list[str]] = {}
        self._destinations: set[Destination] = set()

    def load(self, numbered: Iterable[tuple[int, Task]]) -> None:
        rows, size = [], 0
        for seq, task in numbered:
            try:
                rows.append(self._row(seq, task))
            except ShunterError as error:
                raise BadTask(seq, error) from None
            size += len(rows[-1][3])
            if len(rows) >= _ROWS_AT_ONCE or size > _BYTES_AT_ONCE:
                self._store(insert_tasks, rows)
                rows, size = [], 0
        self._store(insert_tasks, rows)
        upstreams = self._resolve()
        self._executors.check(self._destinations)
        pairs = ((self._lease.run, upstream, seq) for seq, those in upstreams.items() for upstream in those)
        for batch in in_batches(pairs, _ROWS_AT_ONCE):
            self._store(insert_edges, list(batch))
        with self._database.write() as connection:
            self._renew(connection, self._lease)
            connection.execute(runs.update().where(runs.c.id == self._lease.run).values(state=states.RUNNING))

    def _row(self, seq: int, task: Task) -> Row:
        named, task.id = task.id is not None, task.id or str(seq)
        if (first := self._seqs.setdefault(task.id, seq)) != seq:
            why = "" if named else " (a task without one gets its line number)"
            raise ShunterError(f"the id {quote(task.id)}{why} is already that of line {first}. Give each task its own.")
        after, task.after = list(dict.fromkeys(task.after)), []
        if after:
            self._after[seq] = after
        destination = self._executors.destination(self._lease.team, task.executor, task.queue)
        self._destinations.add(destination)
        return task_row(self._lease.run, seq, task, encode_task(task), destination, len(after))

    def _store(self, insert: Bulk, rows: list[Row]) -> None:
        with self._database.write() as connection:
            self._renew(connection, self._lease)
            insert(connection, rows)

    def _resolve(self) -> dict[int, list[int]]:
        upstreams = defaultdict(list)
        for seq, names in self._after.items():
            for name in names:
                if name not in self._seqs:
                    hint = suggest(name, self._seqs) if len(self._seqs) <= _SUGGEST_AMONG else ""
                    raise BadTask(seq, f"'after' names {quote(name)}, and no task has that id.{hint}")
                upstreams[seq].append(self._seqs[name])
        self._after.clear()
        # A cycle needs a task that names one at or below its own line.
        if any(max(those) >= seq for seq, those in upstreams.items()):
            self._refuse_cycle(upstreams)
        return upstreams

    def _refuse_cycle(self, upstreams: dict[int, list[int]]) -> None:
        try:
            TopologicalSorter(upstreams).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            names = {seq: name for name, seq in self._seqs.items()}
            path = " after ".join(quote(names[seq]) for seq in cycle[:8]) + (" after ..." if len(cycle) > 8 else "")
            raise BadTask(cycle[0], f"these tasks wait for each other in a cycle: {path}. Remove one link.") from None
