"""The part of a step that only Dags need: values passed downstream, `expand`, and waits."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import sqlalchemy as sql

from shunter.broker_config.options.dags import MAX_MAP_LENGTH
from shunter.executor.base import cancelled_unstarted
from shunter.scheduler import states
from shunter.scheduler.bulk import Bulk
from shunter.scheduler.dags.attempts import Values, check_size, completed, decode_wait, ended_wait, read_dag_run
from shunter.scheduler.dags.plan import dag_task_row
from shunter.scheduler.dags.values import results
from shunter.scheduler.database import Database, Record
from shunter.scheduler.live import Flight, Run
from shunter.scheduler.loading import insert_edges, insert_tasks
from shunter.scheduler.step import Step
from shunter.scheduler.tables import tasks, waits
from shunter.sdk import Outcome, ShunterError, Task

_MAX_EXPANDED_BYTES = 256 << 20
_encode = msgspec.json.Encoder().encode
_insert_waits = Bulk.insert(
    waits, "run_id", "seq", "number", "kind", "state", "team", "queue", "spec", "created_at", "deadline"
)
_close_waits = Bulk.update(waits, "state", "event", "error")
_WAIT_IS_OVER = (
    (waits.c.state == states.OVER),
    (waits.c.state == states.OPEN) & (waits.c.deadline <= sql.bindparam("now")),
)
_RUNS_WITH_WAITS_OVER = sql.union(*(sql.select(waits.c.run_id).where(over) for over in _WAIT_IS_OVER))


class DagStep(Step):
    @staticmethod
    def load(connection: sql.Connection, run: Run, counts: Counter[str], flights: Iterable[Flight]) -> None:
        run.dag = read_dag_run(connection, run.id, bool(counts[states.DEFERRED] or counts[states.AWAITING_INPUT]))
        values = Values(connection)
        for flight in flights:
            flight.attempt = completed(flight, values, ended_wait(connection, flight))

    @staticmethod
    def with_waits_over(database: Database, runs: Mapping[int, Run]) -> list[Run]:
        if not any(run.dag and run.dag.has_waits for run in runs.values()):
            return []
        with database.read() as connection:
            return [runs[run] for run in connection.scalars(_RUNS_WITH_WAITS_OVER, {"now": time.time()}) if run in runs]

    def end_waits(self, runs: Iterable[Run]) -> None:
        """Make ready the tasks whose trigger has fired, whose question is answered, or whose time is up."""
        for run in runs:
            self.guard(run)
            found = waits.select().where(waits.c.run_id == run.id, sql.or_(*_WAIT_IS_OVER)).with_for_update()
            over = self.connection.execute(found, {"now": self._now}).all()
            closed = [(states.CLOSED, *_ending(row), run.id, row.seq, row.number) for row in over]
            _close_waits(self.connection, closed)
            self._wake(run, [row.seq for row in over], (states.DEFERRED, states.AWAITING_INPUT))

    def follow_up(self) -> None:
        _insert_waits(self.connection, [self._wait_row(flight, outcome) for flight, outcome in self._waiting])
        values, endings = Values(self.connection), []
        for flight in self._of_dags:
            try:
                outcome = self._send(flight, values)
            except ShunterError as error:
                outcome = Outcome(flight.attempt.id, "failed", "not_started", str(error))
            if outcome:
                endings.append((flight, outcome))
        if endings:
            self._now = time.time()  # They end after the tasks that they waited for.
            self._end(endings)

    def _wait_row(self, flight: Flight, outcome: Outcome) -> tuple[Any, ...]:
        run, wait = flight.backlog.run, outcome.wait
        assert run.dag and wait
        run.dag.has_waits = True
        kind = states.DEFERRED if wait.trigger else states.AWAITING_INPUT
        deadline = None if wait.timeout is None else self._now + wait.timeout
        key = run.id, flight.seq, flight.attempt.number
        return *key, kind, states.OPEN, run.lease.team, flight.backlog.queue, _encode(wait), self._now, deadline

    def _send(self, flight: Flight, values: Values) -> Outcome | None:
        """Returns the outcome of an attempt that needs no worker."""
        if "expand" in flight.attempt.task.kwargs:
            return self._expand_or_gather(flight, values)
        wait = ended_wait(self.connection, flight)
        if wait and wait.error:
            return Outcome(flight.attempt.id, "failed", "exception", wait.error)
        if wait and decode_wait(wait.spec).resume_with is None:
            reason = "its trigger fired" if wait.kind == states.DEFERRED else "no answer came, so the default holds"
            reason = f"answered by {wait.answered_by}" if wait.answered_by else reason
            return Outcome(flight.attempt.id, "success", "exit", reason, result=msgspec.json.decode(wait.event))
        flight.attempt = completed(flight, values, wait)
        self.effects.submit[self._lanes.executor(flight)].append(flight.attempt)
        return None

    def _expand_or_gather(self, flight: Flight, values: Values) -> Outcome | None:
        """A mapped task is ready twice: to make its tasks and wait for them, and then to gather their results."""
        run, task = flight.backlog.run, flight.attempt.task
        lists = _lists(run, task, values)
        count = math.prod(map(len, lists.values()))
        if count > (most := self._settings.get(MAX_MAP_LENGTH)):
            raise ShunterError(
                f"expand may make {most:,} tasks, found {count:,}. Raise {MAX_MAP_LENGTH}, or batch them."
            )
        ours = tasks.c.run_id == run.id
        if count and not self.connection.scalar(sql.select(tasks.c.seq).where(ours, tasks.c.name == f"{task.id}[0]")):
            # The tasks that it would make are not among those that a cancel has marked.
            if self.connection.scalar(sql.select(tasks.c.cancel > 0).where(ours, tasks.c.seq == flight.seq)):
                return cancelled_unstarted([flight.attempt])[0]
            self._expand(flight, lists)
            return None
        outcome = Outcome(flight.attempt.id, "success", "exit", f"all its {count:,} tasks succeeded")
        if task.kwargs.get("gather"):
            found, size = dict.fromkeys((f"{task.id}[{index}]" for index in range(count)), b""), 0
            for name, encoded in results(self.connection, run.id, list(found)):
                check_size(size := size + len(encoded) + 1)
                found[name] = encoded
            outcome.result = [msgspec.json.decode(encoded) for encoded in found.values()]
        return outcome

    def _expand(self, flight: Flight, lists: dict[str, list[Any]]) -> None:
        run, task = flight.backlog.run, flight.attempt.task
        ours = tasks.c.run_id == run.id
        first = self.connection.execute(sql.select(sql.func.max(tasks.c.seq)).where(ours)).scalar_one() + 1
        work = {name: value for name, value in task.kwargs.items() if name not in ("expand", "gather")}
        work["refs"] = [ref for ref in work.get("refs", ()) if ref[0][1] not in lists]
        rows, size = [], 0
        for index, items in enumerate(itertools.product(*lists.values())):
            arguments: list[Any] = [[], work["arguments"][1] | dict(zip(lists, items, strict=True))]
            mapped = replace(task, id=f"{task.id}[{index}]", kwargs=work | {"arguments": arguments, "index": index})
            rows.append(dag_task_row(run.id, first + index, mapped, self._now))
            if (size := size + len(rows[-1][3])) > _MAX_EXPANDED_BYTES:
                raise ShunterError(f"its tasks' arguments may take {_MAX_EXPANDED_BYTES >> 20} MiB in all. Pass paths.")
        insert_tasks(self.connection, rows)
        insert_edges(self.connection, [(run.id, first + index, flight.seq) for index in range(len(rows))])
        waiting = {"state": states.WAITING, "waiting_on": len(rows), "attempts": flight.attempt.number - 1}
        self.connection.execute(tasks.update().where(ours, tasks.c.seq == flight.seq).values(waiting))
        run.total += len(rows)
        run.has_edges = True
        self._lanes.remove(flight)
        flight.backlog.forget()


def _lists(run: Run, task: Task, values: Values) -> dict[str, list[Any]]:
    names, arguments = task.kwargs["expand"], task.kwargs["arguments"]
    values.fill(run, arguments, [ref for ref in task.kwargs.get("refs", ()) if ref[0][1] in names])
    for name in names:
        if not isinstance(items := arguments[1][name], list):
            raise ShunterError(
                f"expand expected a list for {name!r}, found {'None' if items is None else type(items).__name__}"
            )
    return {name: arguments[1][name] for name in names}


def _ending(row: Record) -> tuple[bytes | None, str | None]:
    """Its event and its error."""
    if row.state == states.OVER:
        return row.event, row.error
    wait = decode_wait(row.spec)
    if wait.default is not None:
        return _encode(wait.default), None
    return None, f"timed out after waiting {wait.timeout:g} s for {'its trigger' if wait.trigger else 'an answer'}"
