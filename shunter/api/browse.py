"""Runs, tasks and attempts as a user may see them. Every list follows an index, however many rows there are."""

import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from shunter.api.users import User
from shunter.broker_config.link import decode_outcome
from shunter.scheduler import states
from shunter.scheduler.dags.catalog import of_teams
from shunter.scheduler.database import Database, Record
from shunter.scheduler.tables import attempts, runs, tasks, waits
from shunter.sdk.errors import NotFound, quote

TASK_STATES = (*states.FINAL, *reversed(states.UNFINISHED))
RUN_STATES = (states.QUEUED, states.RUNNING, states.SUCCESS, states.FAILED, states.CANCELLED)
_LATEST_ATTEMPTS = 50


@dataclass(frozen=True, slots=True)
class RunInfo:
    id: int
    name: str
    team: str | None
    state: str
    created_at: float
    ended_at: float | None
    dag_id: str | None
    dag_version: str | None
    bundle_version: str | None
    scheduled_for: float | None


@dataclass(frozen=True, slots=True)
class TaskInfo:
    seq: int
    name: str
    state: str
    executor: str
    queue: str
    attempts: int
    worker: str | None
    reason: str | None
    #: Of its latest attempt.
    started_at: float | None
    ended_at: float | None


@dataclass(frozen=True, slots=True)
class AttemptInfo:
    number: int
    state: str
    reason: str
    exit_code: int | None
    worker: str | None
    duration: float
    ended_at: float
    answered_by: str | None


_RUNS = sql.select(*(runs.c[name] for name in RunInfo.__match_args__)).where(runs.c.state != states.LOADING)
_TASKS = sql.select(*(tasks.c[name] for name in TaskInfo.__match_args__[:-2]), tasks.c.delivery, tasks.c.since)
_LATEST_RUNS = _RUNS.where(runs.c.dag_id == sql.bindparam("dag_id")).order_by(runs.c.id.desc())


def list_runs(
    database: Database,
    user: User,
    limit: int,
    after: int | None = None,
    dag_id: str | None = None,
    state: str | None = None,
) -> list[RunInfo]:
    """Newest first."""
    found = _RUNS.where(of_teams(runs.c.team, user.teams)).order_by(runs.c.id.desc()).limit(limit)
    if after is not None:
        found = found.where(runs.c.id < after)
    if dag_id:
        found = found.where(runs.c.dag_id == dag_id)
    if state:
        found = found.where(runs.c.state == state)
    with database.read() as connection:
        return [RunInfo(*row) for row in connection.execute(found)]


def recent_runs(database: Database, user: User, dag_ids: list[str], count: int) -> dict[str, list[RunInfo]]:
    latest = _LATEST_RUNS.limit(count)
    with database.read() as connection:
        return {
            dag_id: [RunInfo(*row) for row in connection.execute(latest, {"dag_id": dag_id}) if user.sees(row.team)]
            for dag_id in dag_ids
        }


def get_run(database: Database, user: User, run: int) -> RunInfo:
    """Whatever is shown of a run, or done to it, begins here."""
    with database.read() as connection:
        row = connection.execute(_RUNS.where(runs.c.id == run)).first()
    if row is None or not user.sees(row.team):
        raise NotFound(f"there is no run {run}.")
    return RunInfo(*row)


def read_params(database: Database, run: RunInfo) -> dict[str, Any]:
    with database.read() as connection:
        return dict(json.loads(connection.scalar(sql.select(runs.c.params).where(runs.c.id == run.id)) or "{}"))


def count_up_to(database: Database, run: RunInfo, most: int) -> dict[str, int]:
    """Tasks by state. Counting stops at `most`, so that a huge run's page is as quick as any."""
    some = sql.select(tasks.c.seq).where(tasks.c.run_id == run.id, tasks.c.state == sql.bindparam("state")).limit(most)
    counted = sql.select(sql.func.count()).select_from(some.subquery())
    with database.read() as connection:
        return {state: count for state in TASK_STATES if (count := connection.scalar(counted, {"state": state}))}


def list_tasks(
    database: Database, run: RunInfo, limit: int, after: int | None = None, state: str | None = None
) -> list[TaskInfo]:
    """In the order of the run's file or Dag. Those of one state come by queue and then priority, as its index does."""
    ours = tasks.c.run_id == run.id
    order = (tasks.c.executor, tasks.c.queue, tasks.c.urgency, tasks.c.seq) if state else (tasks.c.seq,)
    found = _TASKS.where(ours, tasks.c.state == state if state else sql.true()).order_by(*order).limit(limit)
    with database.read() as connection:
        if after is not None:
            if not (last := connection.execute(sql.select(*order).where(ours, tasks.c.seq == after)).first()):
                raise NotFound(f"run {run.id} has no such page of tasks. Begin again without `after`.")
            found = found.where(sql.tuple_(*order) > tuple(last))
        return [_task(row) for row in connection.execute(found)]


def get_task(database: Database, run: RunInfo, which: str | int) -> TaskInfo:
    """By its name, or by its place in the run."""
    chosen = tasks.c.name == which if isinstance(which, str) else tasks.c.seq == which
    with database.read() as connection:
        if row := connection.execute(_TASKS.where(tasks.c.run_id == run.id, chosen)).first():
            return _task(row)
    raise NotFound(f"run {run.id} has no task {quote(which)}.")


def _task(row: Record) -> TaskInfo:
    *facts, delivery, since = row
    return TaskInfo(*facts, delivery / 1000 if delivery else None, since if row.state in states.FINAL else None)  # type: ignore[call-arg]


def list_attempts(database: Database, run: RunInfo, task: TaskInfo) -> list[AttemptInfo]:
    """The latest that have ended, newest first."""
    same = sql.and_(*(waits.c[name] == attempts.c[name] for name in ("run_id", "seq", "number")))
    found = sql.select(attempts, waits.c.answered_by).select_from(attempts.outerjoin(waits, same))
    found = found.where(attempts.c.run_id == run.id, attempts.c.seq == task.seq).order_by(attempts.c.number.desc())
    with database.read() as connection:
        return [
            AttemptInfo(
                row.number,
                row.state,
                end.reason,
                end.exit_code,
                end.worker,
                end.duration,
                row.ended_at,
                row.answered_by,
            )
            for row in connection.execute(found.limit(_LATEST_ATTEMPTS))
            for end in [decode_outcome(row.outcome)]
        ]
