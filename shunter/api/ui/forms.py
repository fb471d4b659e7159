"""What the pages' forms do. Each is checked for having come from one of our pages."""

import json
import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response

from shunter.api import actions, browse, users
from shunter.api.context import Server
from shunter.api.errors import NotSignedIn, TooManyTries, status_of
from shunter.api.models import Id, Name
from shunter.api.tokens import USER
from shunter.api.ui.rendering import go_to, render
from shunter.api.ui.session import COOKIE, Operator, Visitor, check_form, set_cookie
from shunter.sdk.errors import ShunterError

router = APIRouter(dependencies=[Depends(check_form)])
Text = Annotated[str, Form()]
_OUR_PATH = re.compile(r"/(?!/)[\w./?&=%+-]*", re.ASCII)


def _back(path: str) -> Response:
    return go_to(path if _OUR_PATH.fullmatch(path) else "/")


@router.post("/sign-in")
def sign_in(context: Server, request: Request, username: Text = "", password: Text = "", next: Text = "/") -> Response:
    name = username.strip()[:300]
    try:
        token = context.sign_in(request, name, password)
    except (NotSignedIn, TooManyTries) as error:
        return render(request, "sign_in", status_of(error), next=next, problem=str(error), name=name)
    set_cookie(request, response := _back(next), token, context.tokens.life[USER])
    return response


@router.post("/sign-out")
def sign_out(context: Server, user: Visitor) -> Response:
    users.sign_out(context.database, user.name)
    (response := go_to("/sign-in")).delete_cookie(COOKIE)
    return response


@router.post("/dags/{dag_id}/trigger")
def trigger(context: Server, user: Operator, dag_id: Name, params: Text = "") -> Response:
    try:
        if not isinstance(given := json.loads(params.strip() or "{}"), dict):
            raise ValueError(f"found {type(given).__name__}")
    except (ValueError, RecursionError) as error:
        raise ShunterError(f"expected a JSON object as params: {error}. Go back and correct it.") from None
    return go_to(f"/runs/{actions.trigger(context, user, dag_id, given).id}")


@router.post("/dags/{dag_id}/pause")
def pause(context: Server, user: Operator, dag_id: Name, paused: Annotated[bool, Form()], back: Text = "/") -> Response:
    actions.set_paused(context, user, dag_id, paused)
    return _back(back)


@router.post("/runs/{run}/cancel")
def cancel(context: Server, user: Operator, run: Id) -> Response:
    actions.cancel(context, user, run, ())
    return go_to(f"/runs/{run}")


@router.post("/runs/{run}/tasks/{seq}/cancel")
def cancel_task(context: Server, user: Operator, run: Id, seq: Id) -> Response:
    task = browse.get_task(context.database, browse.get_run(context.database, user, run), seq)
    actions.cancel(context, user, run, [task.name])
    return go_to(f"/runs/{run}/tasks/{seq}")


@router.post("/runs/{run}/rerun")
def rerun(context: Server, user: Operator, run: Id) -> Response:
    actions.rerun(context, user, run)
    return go_to(f"/runs/{run}")


@router.post("/runs/{run}/answer")
def answer(context: Server, user: Operator, run: Id, task: Text, answer: Text = "") -> Response:
    actions.answer(context, user, run, task, answer)
    return go_to(f"/runs/{run}")
