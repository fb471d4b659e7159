"""What REST and the UI both do on a user's behalf, through the functions that the command line calls."""

import logging
from collections.abc import Sequence
from typing import Any

from shunter.api.browse import RunInfo, get_run, get_task
from shunter.api.context import Context
from shunter.api.errors import Conflict
from shunter.api.users import User
from shunter.scheduler import states
from shunter.scheduler.dags import catalog, waits
from shunter.scheduler.dags.components import SCHEDULER, live_components
from shunter.scheduler.operations import backlog
from shunter.scheduler.operations.cancel import Cancelled
from shunter.scheduler.operations.cancel import cancel as cancel_tasks
from shunter.scheduler.operations.fleet import all_scopes
from shunter.scheduler.operations.status import Status, status

#: A cancel is stored first, so it holds however long its tasks take after the answer.
_CANCEL_PATIENCE = 1.0
_audit = logging.getLogger("shunter.api")


def record(user: User, deed: str, *objects: object) -> None:
    _audit.info(f"user %r {deed}", user.name, *objects)


def trigger(context: Context, user: User, dag_id: str, params: dict[str, Any]) -> RunInfo:
    run = catalog.trigger_dag(context.database, dag_id, params, user.teams)
    record(user, "triggered the Dag %r: run %d", dag_id, run)
    return get_run(context.database, user, run)


def set_paused(context: Context, user: User, dag_id: str, paused: bool) -> catalog.DagInfo:
    dag = catalog.set_paused(context.database, dag_id, paused, user.teams)
    record(user, "%s the Dag %r", "paused" if paused else "unpaused", dag_id)
    return dag


def cancel(context: Context, user: User, run_id: int, names: Sequence[str]) -> Cancelled:
    run = get_run(context.database, user, run_id)
    for name in names:
        get_task(context.database, run, name)
    record(user, "cancelled %s of run %d", f"{len(names)} task(s)" if names else "all", run.id)
    return cancel_tasks(context.installation, run.id, names, _CANCEL_PATIENCE)


def rerun(context: Context, user: User, run_id: int) -> RunInfo:
    run = get_run(context.database, user, run_id)
    if run.state not in (states.FAILED, states.CANCELLED):
        raise Conflict(f"only a run that failed or was cancelled can be run again, and run {run.id} is {run.state}.")
    catalog.rerun(context.database, run.id)
    record(user, "ran again what did not succeed in run %d", run.id)
    return get_run(context.database, user, run.id)


def answer(context: Context, user: User, run_id: int, task: str, text: str) -> None:
    run = get_run(context.database, user, run_id)
    waits.answer(context.database, run.id, task, text, user.name, user.teams)
    record(user, "answered the task %r of run %d", task, run.id)


def why_stuck(context: Context, run: RunInfo) -> str | None:
    """What `why` says of a run that nothing moves on, without its count of every task."""
    if run.ended_at:
        return None
    if run.dag_id:
        scheduled = live_components(context.database, SCHEDULER)
        return None if scheduled else "no scheduler is running, so this run waits. Start one: shunter scheduler"
    row = backlog.read_run(context.database, run.id)
    return backlog.describe_abandoned(row) if backlog.is_abandoned(row) else None


def fleet(context: Context, user: User) -> Status:
    scopes = None if user.teams is None else [*filter(user.sees, all_scopes(context.settings, context.database))]
    return status(context.settings, context.database, scopes, recent=None)
