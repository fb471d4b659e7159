"""The pages. None of them changes anything."""

import re
import secrets
import time
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from shunter.api import actions, browse
from shunter.api.browse import RunInfo, TaskInfo
from shunter.api.context import BearerToken, Server
from shunter.api.log_pages import LogPage, Offset, read_page
from shunter.api.models import AfterName, AfterNumber, Id, Name, Number, page_of
from shunter.api.rest.work import RunState, TaskState
from shunter.api.ui import graph
from shunter.api.ui.rendering import coloured_lines, render
from shunter.api.ui.session import COOKIE, Visitor, set_cookie
from shunter.broker_config.options import api, flower
from shunter.broker_config.settings import Settings
from shunter.scheduler import states
from shunter.scheduler.dags import catalog, waits
from shunter.scheduler.dags.components import live_components
from shunter.scheduler.database import Database
from shunter.scheduler.operations.why import why
from shunter.sdk.outcome import STREAMS, Stream

router = APIRouter()
ROWS = 50
_RECENT_RUNS = 12
_COUNTED = 10_000
_LOG_TAIL = 64 << 10
_QUESTIONS = 20
_BEGUN = (states.RUNNING, states.DEFERRED, states.AWAITING_INPUT)
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[@-~]")


@router.get("/sign-in")
def sign_in_page(request: Request, next: Annotated[str, Query(max_length=2000)] = "/") -> Response:
    # The form is tied to a cookie even now, or another site could sign a visitor in under a name of its choice.
    cookie = request.cookies.get(COOKIE) or secrets.token_hex(16)
    page = render(request, "sign_in", cookie=cookie, next=next, problem=None, name="")
    if cookie != request.cookies.get(COOKIE):
        set_cookie(request, page, cookie)
    return page


@router.get("/")
def dags_page(
    context: Server, request: Request, user: Visitor, after: AfterName = "", find: AfterName = ""
) -> Response:
    database = context.database
    found = catalog.list_dags(database, user.teams, after, ROWS + 1, find.strip())
    page = page_of(found, ROWS, lambda dag: dag.dag_id)
    return render(
        request,
        "dags",
        page=page,
        find=find,
        recent=browse.recent_runs(database, user, [dag.dag_id for dag in page.items], _RECENT_RUNS),
        errors=len(catalog.list_errors(database, user.teams)),
        questions=waits.list_questions(database, user.teams, limit=_QUESTIONS),
        running={each.kind for each in live_components(database)},
    )


@router.get("/dags/{dag_id}")
def dag_page(context: Server, request: Request, user: Visitor, dag_id: Name, after: AfterNumber = None) -> Response:
    dag = catalog.get_dag(context.database, dag_id, user.teams)
    plan, _ = catalog.read_version(context.database, dag.version)
    page = page_of(browse.list_runs(context.database, user, ROWS + 1, after, dag_id), ROWS, lambda run: run.id)
    return render(request, "dag", dag=dag, params=plan.params, graph=graph.of_plan(plan), page=page)


@router.get("/dags/{dag_id}/code")
def code_page(context: Server, request: Request, user: Visitor, dag_id: Name) -> Response:
    dag = catalog.get_dag(context.database, dag_id, user.teams)
    _, source = catalog.read_version(context.database, dag.version)
    return render(request, "code", dag=dag, lines=coloured_lines(source))


@router.get("/errors")
def errors_page(context: Server, request: Request, user: Visitor) -> Response:
    return render(request, "errors", errors=catalog.list_errors(context.database, user.teams))


@router.get("/runs")
def runs_page(
    context: Server, request: Request, user: Visitor, state: RunState = None, after: AfterNumber = None
) -> Response:
    page = page_of(browse.list_runs(context.database, user, ROWS + 1, after, state=state), ROWS, lambda run: run.id)
    return render(request, "runs", page=page, state=state, states=browse.RUN_STATES)


@router.get("/runs/{run_id}")
def run_page(
    context: Server, request: Request, user: Visitor, run_id: Id, state: TaskState = None, after: AfterNumber = None
) -> Response:
    database = context.database
    run = browse.get_run(database, user, run_id)
    page = page_of(browse.list_tasks(database, run, ROWS + 1, after, state), ROWS, lambda task: task.seq)
    started = [task for task in page.items if task.started_at and (task.ended_at or task.state in _BEGUN)]
    spans = {task.seq: (task.started_at or 0, task.ended_at or time.time()) for task in started}
    return render(
        request,
        "run",
        run=run,
        page=page,
        state=state,
        spans=spans,
        moments=[moment for span in spans.values() for moment in span],
        counts=browse.count_up_to(database, run, _COUNTED + 1),
        most=_COUNTED,
        params=browse.read_params(database, run),
        graph=graph.of_run(database, run),
        questions=waits.list_questions(database, user.teams, run.id, _QUESTIONS),
        stuck=actions.why_stuck(context, run),
    )


@router.get("/runs/{run_id}/tasks/{seq}")
def task_page(
    context: Server, request: Request, user: Visitor, run_id: Id, seq: Id, attempt: Number | None = None
) -> Response:
    database = context.database
    run = browse.get_run(database, user, run_id)
    task = browse.get_task(database, run, seq)
    asked = waits.list_questions(database, user.teams, run.id) if task.state == states.AWAITING_INPUT else []
    return render(
        request,
        "task",
        run=run,
        task=task,
        finished=task.state in states.FINAL,
        under_way=task.state in states.SENT,
        shown=attempt or task.attempts,
        attempts=browse.list_attempts(database, run, task),
        logs={stream: _plain_log(database, run, task, attempt, stream, -_LOG_TAIL) for stream in STREAMS},
        why=why(context.installation, run.id, task.name).tasks[0].sentence,
        questions=[each for each in asked if each.task == task.name],
    )


@router.get("/runs/{run_id}/tasks/{seq}/log")
def log_page(
    context: Server, user: Visitor, run_id: Id, seq: Id, attempt: Number, stream: Stream, start: Offset
) -> LogPage:
    run = browse.get_run(context.database, user, run_id)
    return _plain_log(context.database, run, browse.get_task(context.database, run, seq), attempt, stream, start)


def _plain_log(
    database: Database, run: RunInfo, task: TaskInfo, attempt: int | None, stream: Stream, start: int
) -> LogPage:
    page = read_page(database, run, task, attempt, stream, start)
    return replace(page, text=_TERMINAL_CODES.sub("", page.text))


@router.get("/fleet")
def fleet_page(context: Server, request: Request, user: Visitor) -> Response:
    status = actions.fleet(context, user)
    teams = dict.fromkeys(broker.team for broker in status.brokers if broker.address)
    flowers = {team: _flower_url(context.settings.for_team(team), request) for team in teams}
    components = [
        each
        for each in live_components(context.database)
        if each.team in (None, waits.ANY_TEAM) or user.sees(each.team)
    ]
    return render(request, "fleet", fleet=status, flowers=flowers, components=components)


def _flower_url(scope: Settings, request: Request) -> str:
    nearby = request.url.replace(scheme="http", port=scope.get(flower.FLOWER_PORT), query="")
    return scope.get(api.FLOWER_URL) or str(nearby.replace(path=f"/{scope.get(flower.FLOWER_URL_PREFIX)}"))


@router.get("/docs")
def reference_page(request: Request, _: Visitor) -> Response:
    return render(request, "reference", document=request.app.openapi())


@router.get("/openapi.json")
def openapi_document(context: Server, request: Request, token: BearerToken) -> dict[str, Any]:
    context.user_of(token or request.cookies.get(COOKIE))
    return dict(request.app.openapi())
