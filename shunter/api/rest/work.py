"""Dags, runs, tasks and logs, and the queues and workers that run them."""

from collections import Counter
from dataclasses import astuple, dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from shunter.api import actions, browse
from shunter.api.browse import AttemptInfo, RunInfo, TaskInfo
from shunter.api.context import Operator, Server, Viewer
from shunter.api.log_pages import LogPage, Offset, read_page
from shunter.api.models import PAGE, AfterName, AfterNumber, Body, Id, Limit, Name, Number, Page, page_of, slice_of
from shunter.broker_config.survey import QueueStatus, WorkerStatus
from shunter.scheduler.dags import catalog, waits
from shunter.scheduler.dags.catalog import DagError, DagInfo
from shunter.scheduler.dags.waits import Question
from shunter.scheduler.operations.backlog import count_groups
from shunter.scheduler.operations.cancel import Cancelled
from shunter.scheduler.operations.why import Explanation, why
from shunter.sdk.outcome import Stream

router = APIRouter()
RunState = Annotated[Literal[browse.RUN_STATES] | None, Query()]  # type: ignore[valid-type]
TaskState = Annotated[Literal[browse.TASK_STATES] | None, Query()]  # type: ignore[valid-type]


class Trigger(Body):
    params: dict[str, Any] = Field(default_factory=dict)


class Cancel(Body):
    tasks: Annotated[list[Name], Field(min_length=1, max_length=500)] | None = Field(None, description="Default: all.")


class Reply(Body):
    task: Name
    answer: str


@dataclass(frozen=True)
class PlannedTask:
    name: str
    after: list[str]
    executor: str | None
    queue: str | None


@dataclass(frozen=True)
class DagCode:
    source: str
    params: dict[str, Any]
    tasks: list[PlannedTask]


@dataclass(frozen=True)
class RunDetail(RunInfo):
    params: dict[str, Any]
    #: By state.
    tasks: dict[str, int]


@dataclass(frozen=True)
class TaskDetail(TaskInfo):
    history: list[AttemptInfo]


class Queues(Page[QueueStatus]):
    problems: list[str] = Field(description="What needs attention, such as a broker that could not be looked at.")


class Workers(Page[WorkerStatus]):
    problems: list[str]


@router.get("/dags", tags=["dags"])
def list_dags(context: Server, user: Viewer, after: AfterName = "", limit: Limit = PAGE) -> Page[DagInfo]:
    return page_of(catalog.list_dags(context.database, user.teams, after, limit + 1), limit, lambda dag: dag.dag_id)


@router.get("/dags/{dag_id}", tags=["dags"])
def get_dag(context: Server, user: Viewer, dag_id: Name) -> DagInfo:
    return catalog.get_dag(context.database, dag_id, user.teams)


@router.get("/dags/{dag_id}/code", tags=["dags"])
def get_dag_code(context: Server, user: Viewer, dag_id: Name) -> DagCode:
    """Its file and its tasks, as the Dag processor last stored them."""
    plan, source = catalog.read_version(context.database, catalog.get_dag(context.database, dag_id, user.teams).version)
    tasks = [PlannedTask(str(task.id), task.after, task.executor, task.queue) for task in plan.tasks]
    return DagCode(source, plan.params, tasks)


@router.post("/dags/{dag_id}/trigger", tags=["dags"], status_code=201)
def trigger_dag(context: Server, user: Operator, dag_id: Name, body: Trigger | None = None) -> RunInfo:
    return actions.trigger(context, user, dag_id, body.params if body else {})


@router.post("/dags/{dag_id}/pause", tags=["dags"])
def pause_dag(context: Server, user: Operator, dag_id: Name) -> DagInfo:
    """Stops its schedule. Its runs go on, and it can still be triggered."""
    return actions.set_paused(context, user, dag_id, True)


@router.post("/dags/{dag_id}/unpause", tags=["dags"])
def unpause_dag(context: Server, user: Operator, dag_id: Name) -> DagInfo:
    return actions.set_paused(context, user, dag_id, False)


@router.get("/dag-errors", tags=["dags"])
def list_parse_errors(context: Server, user: Viewer, after: AfterNumber = None, limit: Limit = PAGE) -> Page[DagError]:
    return slice_of(catalog.list_errors(context.database, user.teams), after, limit)


@router.get("/runs", tags=["runs"])
def list_runs(
    context: Server,
    user: Viewer,
    dag_id: Name | None = None,
    state: RunState = None,
    after: AfterNumber = None,
    limit: Limit = PAGE,
) -> Page[RunInfo]:
    """Newest first. Those of `shunter run` are among them."""
    return page_of(browse.list_runs(context.database, user, limit + 1, after, dag_id, state), limit, lambda run: run.id)


@router.get("/runs/{run}", tags=["runs"])
def get_run(context: Server, user: Viewer, run: Id) -> RunDetail:
    found = browse.get_run(context.database, user, run)
    counts: Counter[str] = Counter()
    with context.database.read() as connection:
        for group in count_groups(connection, run):
            counts[group.state] += group.count
    return RunDetail(*astuple(found), params=browse.read_params(context.database, found), tasks=counts)  # type: ignore[misc]


@router.post("/runs/{run}/cancel", tags=["runs"])
def cancel_run(context: Server, user: Operator, run: Id, body: Cancel | None = None) -> Cancelled:
    """The cancel holds even if some tasks are still `unfinished` when the answer comes."""
    return actions.cancel(context, user, run, body.tasks or () if body else ())


@router.post("/runs/{run}/rerun", tags=["runs"])
def rerun_failures(context: Server, user: Operator, run: Id) -> RunInfo:
    """Runs again those tasks of a Dag's run that did not succeed."""
    return actions.rerun(context, user, run)


@router.get("/runs/{run}/why", tags=["runs"])
def explain(context: Server, user: Viewer, run: Id, task: Name | None = None) -> Explanation:
    """Why the run, or one task, is where it is."""
    found = browse.get_run(context.database, user, run)
    return why(context.installation, run, task and browse.get_task(context.database, found, task).name)


@router.get("/runs/{run}/tasks", tags=["runs"])
def list_tasks(
    context: Server, user: Viewer, run: Id, state: TaskState = None, after: AfterNumber = None, limit: Limit = PAGE
) -> Page[TaskInfo]:
    found = browse.get_run(context.database, user, run)
    return page_of(browse.list_tasks(context.database, found, limit + 1, after, state), limit, lambda task: task.seq)


@router.get("/runs/{run}/tasks/{task:path}", tags=["runs"])
def get_task(context: Server, user: Viewer, run: Id, task: Name) -> TaskDetail:
    found = browse.get_run(context.database, user, run)
    info = browse.get_task(context.database, found, task)
    return TaskDetail(*astuple(info), history=browse.list_attempts(context.database, found, info))  # type: ignore[misc]


@router.get("/runs/{run}/log", tags=["runs"])
def read_log(
    context: Server,
    user: Viewer,
    run: Id,
    task: Name,
    attempt: Number | None = None,
    stream: Stream = "stdout",
    start: Offset = 0,
) -> LogPage:
    """To follow it, ask again with `attempt`, and `next` as `start`, until `done`."""
    found = browse.get_run(context.database, user, run)
    return read_page(context.database, found, browse.get_task(context.database, found, task), attempt, stream, start)


@router.get("/questions", tags=["runs"])
def list_questions(context: Server, user: Viewer, after: AfterNumber = None, limit: Limit = PAGE) -> Page[Question]:
    """The tasks that wait for a person's answer."""
    return slice_of(waits.list_questions(context.database, user.teams, limit=(after or 0) + limit + 1), after, limit)


@router.post("/runs/{run}/answer", tags=["runs"], status_code=204)
def answer_question(context: Server, user: Operator, run: Id, body: Reply) -> None:
    """The first answer counts."""
    actions.answer(context, user, run, body.task, body.answer)


@router.get("/queues", tags=["fleet"])
def list_queues(context: Server, user: Viewer, after: AfterNumber = None, limit: Limit = PAGE) -> Queues:
    status = actions.fleet(context, user)
    return Queues(**vars(slice_of(status.queues, after, limit)), problems=status.problems)


@router.get("/workers", tags=["fleet"])
def list_workers(context: Server, user: Viewer, after: AfterNumber = None, limit: Limit = PAGE) -> Workers:
    status = actions.fleet(context, user)
    return Workers(**vars(slice_of(status.workers, after, limit)), problems=status.problems)
