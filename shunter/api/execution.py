"""The Execution API: what a worker asks on behalf of one attempt, for as long as that attempt is under way."""

import hmac
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import sqlalchemy as sql
from fastapi import APIRouter, Depends

from shunter.api.context import BearerToken, Context, Server
from shunter.api.errors import Forbidden, NotSignedIn
from shunter.api.models import Body, Name, Token
from shunter.api.tokens import ATTEMPT
from shunter.api.vault import upsert
from shunter.scheduler import states
from shunter.scheduler.api_tables import xcoms
from shunter.scheduler.dags.values import results
from shunter.scheduler.grants import grant_for
from shunter.scheduler.tables import attempts, runs, tasks
from shunter.sdk.channel import MAX_MESSAGE_BYTES
from shunter.sdk.errors import NotFound, ShunterError, quote
from shunter.sdk.execution import RETURN_VALUE
from shunter.sdk.values import check_json

MAX_KEYS = 1000
_ATTEMPT = re.compile(r"(\d{1,9}) (\w{1,32})-(\d{1,9})-(\d{1,9})", re.ASCII)
router = APIRouter(prefix="/execution", tags=["execution"])


class Claim(Body):
    run: Name
    attempt: Name
    grant: Name


class Named(Body):
    name: Name


class Pull(Body):
    task: Name
    key: Name


class Push(Body):
    key: Name
    value: Any


class Answer(Body):
    found: bool
    value: Any = None
    #: For the worker to mask in the attempt's output.
    secrets: Sequence[str] = ()


class Current(NamedTuple):
    run: int
    seq: int
    number: int
    team: str | None
    secret: str


def _under_way(context: Context, run: str, attempt: str) -> Current | None:
    if not (parts := _ATTEMPT.fullmatch(f"{run} {attempt}")):
        return None
    found = sql.select(runs.c.id, tasks.c.seq, tasks.c.attempts, runs.c.team, runs.c.secret).where(
        runs.c.id == int(parts[1]),
        runs.c.token == parts[2],
        tasks.c.run_id == runs.c.id,
        tasks.c.seq == int(parts[3]),
        tasks.c.attempts == int(parts[4]),
        tasks.c.state.in_(states.SENT),
    )
    with context.database.read() as connection:
        row = connection.execute(found).first()
    return Current(*row) if row else None


def _caller(context: Server, token: BearerToken) -> Current:
    claims = context.tokens.read(ATTEMPT, token)
    if current := _under_way(context, claims["run"], claims["sub"]):
        return current
    raise Forbidden("the attempt that this token is for has ended.")


Caller = Annotated[Current, Depends(_caller)]


@router.post("/token")
def trade_grant(context: Server, claim: Claim) -> Token:
    """Trade the grant in an attempt's message for a token. Ask again to renew it."""
    current = _under_way(context, claim.run, claim.attempt)
    if not current or not hmac.compare_digest(grant_for(current.secret, claim.attempt).encode(), claim.grant.encode()):
        raise NotSignedIn("the grant is not that of an attempt which is under way in this installation.")
    token = context.tokens.issue(ATTEMPT, sub=claim.attempt, run=claim.run)
    return Token(access_token=token, expires_in=context.tokens.life[ATTEMPT])


@router.post("/variable")
def read_variable(context: Server, caller: Caller, question: Named) -> Answer:
    if entry := context.variables.for_task(caller.team, question.name):
        return Answer(found=True, value=entry.content["value"], secrets=context.variables.secrets(entry))
    return Answer(found=False)


@router.post("/connection")
def read_connection(context: Server, caller: Caller, question: Named) -> Answer:
    if entry := context.connections.for_task(caller.team, question.name):
        return Answer(found=True, value=entry.content, secrets=context.connections.secrets(entry))
    return Answer(found=False)


@router.post("/xcom-push", max_body_size=MAX_MESSAGE_BYTES)
def store_value(context: Server, caller: Caller, push: Push) -> Answer:
    """Always under the caller's own task."""
    check_json(push.value, "a stored value")
    own = {"run_id": caller.run, "seq": caller.seq}
    others = sql.select(sql.func.count()).select_from(xcoms).filter_by(**own).where(xcoms.c.name != push.key)
    with context.database.read() as connection:
        if connection.execute(others).scalar_one() >= MAX_KEYS:
            raise ShunterError(f"a task may store values under {MAX_KEYS} keys. Store a list or an object under one.")
    stored = {"number": caller.number, "value": json.dumps(push.value, ensure_ascii=False).encode()}
    upsert(context.database, xcoms, {**own, "name": push.key}, stored)
    return Answer(found=True)


@router.post("/xcom-pull")
def read_value(context: Server, caller: Caller, pull: Pull) -> Answer:
    """Always from the caller's own run."""
    with context.database.read() as connection:
        found = sql.select(tasks.c.seq, tasks.c.attempts).filter_by(run_id=caller.run, name=pull.task)
        if not (task := connection.execute(found).first()):
            raise NotFound(f"run {caller.run} has no task {quote(pull.task)}.")
        of_task = {"run_id": caller.run, "seq": task.seq}
        if pull.key == RETURN_VALUE:
            return _stored(dict(results(connection, caller.run, [pull.task])).get(pull.task))
        # What an attempt stored before it failed is void once the task is tried again.
        void = sql.select(sql.func.max(attempts.c.number)).filter_by(**of_task)
        void = void.where(attempts.c.state.in_((states.FAILED, states.CANCELLED)), attempts.c.number < task.attempts)
        stored = sql.select(xcoms.c.value).filter_by(**of_task, name=pull.key)
        return _stored(connection.scalar(stored.where(xcoms.c.number > (connection.scalar(void) or 0))))


def _stored(value: bytes | None) -> Answer:
    return Answer(found=True, value=json.loads(value)) if value else Answer(found=False)
