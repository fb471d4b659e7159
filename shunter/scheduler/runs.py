"""What can be done to a run from outside its loop: find it, cancel it, reopen it, delete it."""

import time
from collections import Counter

import sqlalchemy as sql

from shunter.executor.routing import Destination, Executors
from shunter.scheduler import states
from shunter.scheduler.api_tables import xcoms
from shunter.scheduler.database import Database
from shunter.scheduler.ownership import Lease
from shunter.scheduler.states import Cancel
from shunter.scheduler.tables import attempts, edges, output, runs, tasks, waits
from shunter.sdk.errors import ShunterError, quote

_DELETE_AT_ONCE = 2000
_ABANDONED_LOAD = 3600


def find_run(database: Database, name: str, team: str | None = None, any_team: bool = True) -> int:
    """A run's id, from its number or `last`. With a team, `last` is that team's."""
    found = sql.select(runs.c.id, runs.c.team).where(runs.c.state != states.LOADING).order_by(runs.c.id.desc()).limit(1)
    if name != "last":
        if not (name.isascii() and name.isdigit() and len(name) < 10):
            raise ShunterError(f"expected a run's number or `last`, found {quote(name)}.")
        found = found.where(runs.c.id == int(name))
    with database.read() as connection:
        run = connection.execute(found.where(runs.c.team == team) if team else found).first()
    if run is None:
        raise ShunterError(
            "there is no run yet." if name == "last" else f"there is no run {name}. See `shunter status`."
        )
    if name == "last" and run.team and not (team or any_team):
        raise ShunterError(f"the last run, {run.id}, is the team {run.team}'s. Give its number, or --team {run.team}.")
    return int(run.id)


def count_states(connection: sql.Connection, run: int) -> Counter[str]:
    counted = sql.select(tasks.c.state, sql.func.count()).where(tasks.c.run_id == run).group_by(tasks.c.state)
    return Counter({row[0]: row[1] for row in connection.execute(counted)})


def request_cancel(connection: sql.Connection, run: int, why: Cancel, seqs: list[int] | None = None) -> int:
    """Mark unfinished tasks, all by default, for the run's owner to cancel. Returns how many."""
    connection.execute(runs.update().where(runs.c.id == run).values(cancel_requests=runs.c.cancel_requests + 1))
    chosen = tasks.update().where(tasks.c.run_id == run, tasks.c.state.in_(states.UNFINISHED))
    if seqs is not None:
        chosen = chosen.where(tasks.c.seq.in_(seqs))
    if why == Cancel.INTERRUPTED:
        chosen = chosen.where(tasks.c.cancel != Cancel.REQUESTED)
    return connection.execute(chosen.values(cancel=int(why))).rowcount


def reopen(database: Database, lease: Lease, failed_too: bool) -> None:
    """Make tasks that were interrupted, and on request all that did not succeed, wait for their turn again."""
    ours = tasks.c.run_id == lease.run
    interrupted = tasks.c.cancel != Cancel.NONE if failed_too else tasks.c.cancel == Cancel.INTERRUPTED
    again = {"state": states.WAITING, "cancel": Cancel.NONE.value, "reason": None, "since": time.time()}
    with database.write() as connection:
        connection.execute(runs.update().where(runs.c.id == lease.run).values(state=states.RUNNING, ended_at=None))
        marked = tasks.update().where(ours, interrupted)
        connection.execute(marked.where(tasks.c.state.in_(states.SENT)).values(cancel=Cancel.WITHDRAWN.value))
        connection.execute(marked.where(tasks.c.state.in_(states.UNSENT)).values(cancel=Cancel.NONE.value))
        reopened = connection.execute(marked.where(tasks.c.state == states.CANCELLED).values(again)).rowcount
        if failed_too:
            unsuccessful = tasks.c.state.in_((states.FAILED, states.CANCELLED, states.UPSTREAM_FAILED))
            reopened += connection.execute(
                tasks.update().where(ours, unsuccessful).values(failures=0, **again)
            ).rowcount
        if reopened:
            # `waiting_on` falls only when a task succeeds, so it is still right.
            unblocked = tasks.update().where(ours, tasks.c.state == states.WAITING, tasks.c.waiting_on == 0)
            connection.execute(unblocked.values(state=states.READY))


def delete_run(database: Database, run: int) -> None:
    """In short transactions, so that other runs go on. If it is cut short, the rest is deleted later."""
    with database.write() as connection:
        connection.execute(runs.update().where(runs.c.id == run).values(state=states.LOADING))
        last = connection.scalar(sql.select(sql.func.max(tasks.c.seq)).where(tasks.c.run_id == run)) or 0
    for upto in range(_DELETE_AT_ONCE, last + _DELETE_AT_ONCE + 1, _DELETE_AT_ONCE):
        with database.write() as connection:
            connection.execute(edges.delete().where(edges.c.run_id == run, edges.c.downstream <= upto))
            for table in (output, attempts, xcoms, waits, tasks):
                connection.execute(table.delete().where(table.c.run_id == run, table.c.seq <= upto))
    with database.write() as connection:
        connection.execute(runs.delete().where(runs.c.id == run))


def expired_runs(database: Database, team: str | None, retention: float) -> list[int]:
    ownerless_for = database.now - runs.c.lease_until
    expired = (ownerless_for > retention) | ((runs.c.state == states.LOADING) & (ownerless_for > _ABANDONED_LOAD))
    # A Dag's run that has not ended is waiting for a scheduler, however long that takes.
    expired &= runs.c.dag_id.is_(None) | runs.c.state.not_in((states.QUEUED, states.RUNNING))
    with database.read() as connection:
        return list(connection.scalars(sql.select(runs.c.id).where(runs.c.team.is_not_distinct_from(team), expired)))


def destinations(database: Database, executors: Executors, run: int, failed_too: bool) -> list[Destination]:
    """Where the tasks that a resumed run may still send will go."""
    over = (states.SUCCESS,) if failed_too else (states.SUCCESS, states.FAILED, states.UPSTREAM_FAILED)
    left = sql.select(tasks.c.executor, tasks.c.queue).where(tasks.c.run_id == run, tasks.c.state.not_in(over))
    with database.read() as connection:
        team = connection.scalar(sql.select(runs.c.team).where(runs.c.id == run))
        return [
            Destination(executors.choose(team, label), queue) for label, queue in connection.execute(left.distinct())
        ]
