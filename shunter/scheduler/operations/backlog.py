"""What the metadata database knows of unfinished runs: who drives them, and what they have for each queue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from shunter.scheduler import states
from shunter.scheduler.database import Database, Record
from shunter.scheduler.live import Run
from shunter.scheduler.operations.wording import command
from shunter.scheduler.ownership import Lease, describe_owner, is_dead
from shunter.scheduler.tables import runs, tasks
from shunter.sdk import Task
from shunter.sdk.errors import ShunterError, quote

_SAMPLE = 500
_FEW = 2000
ALL_STATES = (*states.UNFINISHED, *states.FINAL)
#: Those in which a task counts towards its queue.
ON_A_QUEUE = (states.READY, *states.SENT)
_LANE = (tasks.c.executor, tasks.c.queue)
_BOTH_WAYS = (sql.asc, sql.desc)


@dataclass(frozen=True)
class Group:
    """A run's tasks that share a state, an executor and a queue."""

    run: int
    state: str
    executor: str
    queue: str
    count: int

    @property
    def rows(self) -> sql.ColumnElement[bool]:
        return (
            (tasks.c.run_id == self.run)
            & (tasks.c.state == self.state)
            & (tasks.c.executor == self.executor)
            & (tasks.c.queue == self.queue)
        )


def select_runs(database: Database) -> sql.Select[*tuple[object, ...]]:
    """Rows that `owner_of` can read."""
    return sql.select(runs, database.now.label("now")).where(runs.c.state != states.LOADING)


def read_run(database: Database, run: int) -> Record:
    with database.read() as connection:
        row = connection.execute(select_runs(database).where(runs.c.id == run)).one_or_none()
    if row is None:
        raise ShunterError(f"there is no run {run}. See `shunter status`.")
    return row


def read_task(database: Database, run: int, name: str) -> Record:
    ours = tasks.c.run_id == run
    with database.read() as connection:
        # A name that is not printable is no task's, and some could not even be sent to the database.
        named = tasks.select().where(ours, tasks.c.name == name)
        if name.isprintable() and (row := connection.execute(named).one_or_none()):
            return row
        names = connection.scalars(sql.select(tasks.c.name).where(ours).order_by(tasks.c.seq).limit(6)).all()
    known = ", ".join(map(quote, names[:5])) + (" and more" if len(names) > 5 else "")
    raise ShunterError(f"run {run} has no task {quote(name)}. It has {known or 'none'}.")


def owner_of(run: Record) -> str | None:
    alive = run.owner and run.lease_until > run.now and not is_dead(run.owner)
    return describe_owner(run.owner) if alive else None


def is_abandoned(run: Record) -> bool:
    return bool(run.state == states.RUNNING and owner_of(run) is None)


def how_to_drive(run: Record) -> str:
    return command(None, "scheduler") if run.dag_id else command(None, "resume", run.id)


def describe_abandoned(run: Record) -> str:
    return (
        f"nothing drives run {run.id}, so only the tasks that were already sent go on. "
        f"To carry on: {how_to_drive(run)}. To give it up: {command(None, 'cancel', run.id)}"
    )


def count_groups(connection: sql.Connection, run: int, among: Sequence[str] = ALL_STATES) -> list[Group]:
    """Of the tasks in those states. A small run takes one query."""
    chosen = sql.select(tasks.c.state, *_LANE).where(tasks.c.run_id == run)
    groups = _grouped(connection, run, chosen.where(tasks.c.state.in_(among)).limit(_FEW))
    if sum(group.count for group in groups) < _FEW:
        return groups
    groups = []
    for state in sorted(among):
        rows = chosen.where(tasks.c.state == state)
        first, last = (connection.execute(rows.order_by(*map(way, _LANE)).limit(1)).first() for way in _BOTH_WAYS)
        if first != last:
            groups += _grouped(connection, run, rows)
        elif first:
            # Counting takes half as long as grouping.
            count = connection.execute(rows.with_only_columns(sql.func.count())).scalar_one()
            groups.append(Group(run, state, first.executor, first.queue, count))
    return groups


def _grouped(connection: sql.Connection, run: int, rows: sql.Select[*tuple[Any, ...]]) -> list[Group]:
    key = rows.subquery().c
    counted = sql.select(key.state, key.executor, key.queue, sql.func.count()).group_by(*key)
    return [Group(run, *row) for row in connection.execute(counted)]


def waiting_since(connection: sql.Connection, group: Group) -> float | None:
    """The earliest among the first in line and the first of the lowest priority, so a large group costs no more."""
    in_line = sql.select(tasks.c.since).where(group.rows).order_by(tasks.c.urgency, tasks.c.seq)
    times = list(connection.scalars(in_line.limit(_SAMPLE)))
    if group.count > _SAMPLE:
        lowest = sql.select(sql.func.max(tasks.c.urgency)).where(group.rows).scalar_subquery()
        times += connection.scalars(in_line.where(tasks.c.urgency == lowest).limit(_SAMPLE))
    return min(times, default=None)


def attempt_id(run: Record, seq: int, number: int) -> str:
    return Run(Lease(run.id, run.fence, run.token, run.team, run.secret)).attempt(seq, number, Task()).id
