"""Complete the attempt of a Dag's task with all that it needs from the database, which its worker cannot reach."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import sqlalchemy as sql

from shunter.scheduler.dags.values import results
from shunter.scheduler.database import Record
from shunter.scheduler.live import DagRun, Flight, Run
from shunter.scheduler.tables import runs, waits
from shunter.sdk import Attempt
from shunter.sdk.errors import ShunterError, quote
from shunter.sdk.outcome import Wait

MAX_VALUES_BYTES = 8 << 20
decode_wait = msgspec.json.Decoder(Wait).decode
_ONE_WAIT = waits.select().where(*(waits.c[name] == sql.bindparam(name) for name in ("run_id", "seq", "number")))


def read_dag_run(connection: sql.Connection, run: int, has_waits: bool) -> DagRun:
    row = connection.execute(runs.select().where(runs.c.id == run)).one()
    params, logical_date = msgspec.json.decode(row.params), row.scheduled_for or row.created_at
    return DagRun(row.dag_id, (row.bundle, row.bundle_version), params, logical_date, has_waits)


def ended_wait(connection: sql.Connection, flight: Flight) -> Record | None:
    """The wait that this attempt resumes from. A retry starts from the top, and has none."""
    run, number = flight.backlog.run, flight.attempt.number
    if number == 1:
        return None
    row = connection.execute(_ONE_WAIT, {"run_id": run.id, "seq": flight.seq, "number": number - 1}).first()
    return row if row and (row.event or row.error) else None


class Values:
    """What upstream tasks returned. Each is read once for all the tasks that are sent together."""

    def __init__(self, connection: sql.Connection) -> None:
        self._connection = connection
        self._known: dict[tuple[Run, str], tuple[int, Any]] = {}

    def fill(self, run: Run, arguments: Any, refs: Sequence[Any]) -> None:
        """Put each value in its place. Raises ShunterError."""
        size = 0
        unknown = {name for _, name, _ in refs if (run, name) not in self._known}
        for name, encoded in results(self._connection, run.id, unknown):
            self._known[run, name] = len(encoded), msgspec.json.decode(encoded)
            check_size(size := size + len(encoded))
        check_size(sum(self._known[run, name][0] for name in {name for _, name, _ in refs}))
        for path, name, keys in refs:
            value = self._known[run, name][1]
            for key in keys:
                try:
                    value = value[key]
                except LookupError, TypeError:
                    raise ShunterError(f"what {name!r} returned has no item {quote(key)}") from None
            place = arguments
            for key in path[:-1]:
                place = place[key]
            place[path[-1]] = value


def check_size(size: int) -> None:
    if size > MAX_VALUES_BYTES:
        raise ShunterError(
            f"the values passed to one task may take {MAX_VALUES_BYTES >> 20} MiB as JSON, found more. "
            "Put large data in storage, and pass its path."
        )


def completed(flight: Flight, values: Values, wait: Record | None) -> Attempt:
    """It depends only on what is stored, so a new owner makes the same message."""
    run, task = flight.backlog.run, flight.attempt.task
    assert run.dag is not None
    work = {**task.kwargs, "params": run.dag.params, "logical_date": run.dag.logical_date}
    if refs := work.pop("refs", None):
        values.fill(run, work["arguments"], refs)
    if wait:
        work |= {"event": msgspec.json.decode(wait.event), "resume_with": decode_wait(wait.spec).resume_with}
    return replace(flight.attempt, task=replace(task, kwargs=work), bundle=run.dag.bundle)
