"""What can be seen of Dags and done to them. The command line and the API both call these."""

import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sql

from shunter.scheduler import states
from shunter.scheduler.dags.plan import DagPlan, dag_task_row, decode_plan
from shunter.scheduler.dags.timetable import decode_timetable
from shunter.scheduler.database import Database, Record
from shunter.scheduler.loading import insert_edges, insert_tasks
from shunter.scheduler.ownership import let_go, take_over
from shunter.scheduler.runs import reopen
from shunter.scheduler.tables import dag_errors, dag_versions, dags, runs
from shunter.sdk.errors import NotFound, ShunterError, quote, suggest
from shunter.sdk.values import check_json

ACTIVE, BROKEN, REMOVED = "active", "broken", "removed"
_MAX_PARAMS_BYTES = 64 << 10
#: Which teams' rows to look at. None is all of them; among the names, None is what has no team.
Teams = Collection[str | None] | None


@dataclass(frozen=True, slots=True)
class DagInfo:
    dag_id: str
    team: str | None
    bundle: str
    bundle_version: str | None
    file: str
    state: str
    paused: bool
    schedule: str
    next_run: float | None
    tasks: int
    description: str | None
    version: str
    last_run: int | None
    last_run_state: str | None


@dataclass(frozen=True, slots=True)
class DagError:
    bundle: str
    team: str | None
    #: Empty for a fault of the bundle itself.
    file: str
    line: int | None
    message: str
    found_at: float

    def __str__(self) -> str:
        place = f"{self.bundle}/{self.file}" if self.file else f"the bundle {self.bundle}"
        return f"{place}{f', line {self.line}' if self.line else ''}: {self.message}"


def of_teams(column: sql.Column[Any], teams: Teams) -> sql.ColumnElement[bool]:
    if teams is None:
        return sql.true()
    named = column.in_([team for team in teams if team is not None])
    return named | column.is_(None) if None in teams else named


def _infos(connection: sql.Connection, where: sql.ColumnElement[bool], limit: int | None = None) -> list[DagInfo]:
    # An id can pass from one team's bundle to another's, and the runs do not go with it.
    latest = sql.select(runs.c.id).where(runs.c.dag_id == dags.c.dag_id, runs.c.team.is_not_distinct_from(dags.c.team))
    latest = latest.where(runs.c.state != states.LOADING).order_by(runs.c.id.desc()).limit(1)
    found = sql.select(dags, latest.scalar_subquery(), latest.with_only_columns(runs.c.state).scalar_subquery())
    return [
        DagInfo(
            *(row.dag_id, row.team, row.bundle, row.bundle_version, row.file, row.state, bool(row.paused)),
            schedule=str(decode_timetable(row.timetable)),
            next_run=row.next_run if row.state == ACTIVE and not row.paused else None,
            tasks=row.task_count,
            description=row.description,
            version=row.version,
            last_run=row[-2],
            last_run_state=row[-1],
        )
        for row in connection.execute(found.where(where, dags.c.state != REMOVED).order_by(dags.c.dag_id).limit(limit))
    ]


def list_dags(
    database: Database, teams: Teams = None, after: str = "", limit: int | None = None, part: str = ""
) -> list[DagInfo]:
    """Those with `part` in their id, by id, from the one that follows `after`."""
    chosen = of_teams(dags.c.team, teams) & (dags.c.dag_id > after)
    with database.read() as connection:
        return _infos(connection, chosen & dags.c.dag_id.icontains(part, autoescape=True) if part else chosen, limit)


def get_dag(database: Database, dag_id: str, teams: Teams = None) -> DagInfo:
    """Raises NotFound, also for a Dag of another team."""
    visible = of_teams(dags.c.team, teams)
    with database.read() as connection:
        if dag_id.isprintable() and (found := _infos(connection, visible & (dags.c.dag_id == dag_id))):
            return found[0]
        known = connection.scalars(sql.select(dags.c.dag_id).where(visible, dags.c.state != REMOVED).limit(1000))
        raise NotFound(
            f"there is no Dag {quote(dag_id)}.{suggest(dag_id[:256], known)} "
            "See `shunter dags list` and `shunter dags errors`."
        )


def read_version(database: Database, version: str) -> tuple[DagPlan, str]:
    """The plan and source for `DagInfo.version`, or for a run's `dag_version`."""
    with database.read() as connection:
        row = connection.execute(dag_versions.select().where(dag_versions.c.digest == version)).one()
    return decode_plan(row.plan), row.source.decode()


def list_errors(database: Database, teams: Teams = None) -> list[DagError]:
    found = sql.select(*(column for column in dag_errors.c if column.name != "id"))
    found = found.where(of_teams(dag_errors.c.team, teams)).order_by(
        dag_errors.c.bundle, dag_errors.c.file, dag_errors.c.id
    )
    with database.read() as connection:
        return [DagError(*row) for row in connection.execute(found)]


def set_paused(database: Database, dag_id: str, paused: bool, teams: Teams = None) -> DagInfo:
    """Pausing stops the schedule. Runs that exist go on, and the Dag can still be triggered."""
    get_dag(database, dag_id, teams)
    with database.write() as connection:
        connection.execute(dags.update().where(dags.c.dag_id == dag_id).values(paused=int(paused)))
    return get_dag(database, dag_id, teams)


def trigger_dag(database: Database, dag_id: str, params: Mapping[str, Any] | None = None, teams: Teams = None) -> int:
    """Queue a run for a scheduler to start. Returns its id."""
    info = get_dag(database, dag_id, teams)
    params = dict(params or {})
    check_json(params, "a run's params")
    if (size := len(msgspec.json.encode(params))) > _MAX_PARAMS_BYTES:
        raise ShunterError(f"a run's params may take {_MAX_PARAMS_BYTES >> 10} KiB, found {size:,} bytes. Pass a path.")
    with database.write() as connection:
        dag = lock_dag(connection, dag_id)
        if not dag or dag.state != ACTIVE or dag.team != info.team:
            raise ShunterError(
                f"the Dag {dag_id!r} cannot run while {info.file} has an error. See `shunter dags errors`."
            )
        run = queue_run(database, connection, dag, params)
    database.make_durable()
    return run


def rerun(database: Database, run: int) -> None:
    """Have a scheduler run again those tasks of a Dag's run that did not succeed. Raises Owned until it has ended."""
    with database.read() as connection:
        if connection.scalar(sql.select(runs.c.dag_id).where(runs.c.id == run)) is None:
            raise ShunterError(
                f"run {run} is not a Dag's, so no scheduler drives it. Use: shunter resume {run} --failed"
            )
    lease = take_over(database, run)
    reopen(database, lease, failed_too=True)
    with database.write() as connection:
        connection.execute(runs.update().where(runs.c.id == run).values(state=states.QUEUED))
        let_go(connection, [lease])


def lock_dag(connection: sql.Connection, dag_id: str) -> Record | None:
    """Its row, which nobody else can change until this transaction ends."""
    connection.execute(dags.update().where(dags.c.dag_id == dag_id).values(paused=dags.c.paused))
    return connection.execute(dags.select().where(dags.c.dag_id == dag_id)).first()


def queue_run(
    database: Database,
    connection: sql.Connection,
    dag: Record,
    params: dict[str, Any],
    scheduled_for: float | None = None,
) -> int:
    """The run and all its tasks, without an owner."""
    plan = decode_plan(
        connection.execute(sql.select(dag_versions.c.plan).where(dag_versions.c.digest == dag.version)).scalar_one()
    )
    now = time.time()
    inserted = connection.execute(
        runs.insert().values(
            token=os.urandom(8).hex(),
            secret=os.urandom(16).hex(),
            name=dag.dag_id,
            team=dag.team,
            state=states.QUEUED,
            created_at=now,
            fence=0,
            lease_until=database.now,
            cancel_requests=0,
            dag_id=dag.dag_id,
            dag_version=dag.version,
            bundle=dag.bundle,
            bundle_version=dag.bundle_version,
            scheduled_for=scheduled_for,
            params=msgspec.json.encode(plan.params | params),
        )
    )
    assert inserted.inserted_primary_key is not None
    run: int = inserted.inserted_primary_key[0]
    seqs = {task.id: seq for seq, task in enumerate(plan.tasks, start=1)}
    insert_tasks(connection, [dag_task_row(run, seqs[task.id], task, now) for task in plan.tasks])
    insert_edges(connection, [(run, seqs[name], seqs[task.id]) for task in plan.tasks for name in task.after])
    return run
