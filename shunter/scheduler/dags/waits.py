"""Tasks that wait for a trigger or a person, seen from outside the run loop."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import sqlalchemy as sql

from shunter.scheduler import states
from shunter.scheduler.dags.attempts import decode_wait
from shunter.scheduler.dags.catalog import Teams, of_teams
from shunter.scheduler.dags.components import TRIGGERER, live_components
from shunter.scheduler.database import Database
from shunter.scheduler.states import OPEN, OVER
from shunter.scheduler.tables import runs, tasks, waits
from shunter.sdk.errors import NotFound, ShunterError, quote
from shunter.sdk.values import check_json

#: The team of a triggerer while teams are off.
ANY_TEAM = "*"
_MAX_ANSWER = 10_000
WITH_TASK = waits.join(tasks, (tasks.c.run_id == waits.c.run_id) & (tasks.c.seq == waits.c.seq))


@dataclass(frozen=True, slots=True)
class Question:
    run: int
    dag_id: str
    task: str
    team: str | None
    question: str
    #: None: any text.
    options: list[str] | None
    default: str | None
    asked_at: float
    deadline: float | None


def one_wait(run: int, seq: int, number: int) -> sql.ColumnElement[bool]:
    return (waits.c.run_id == run) & (waits.c.seq == seq) & (waits.c.number == number)


def list_questions(
    database: Database, teams: Teams = None, run: int | None = None, limit: int | None = None
) -> list[Question]:
    """Those that are open, oldest first."""
    found = sql.select(waits, tasks.c.name, runs.c.dag_id).select_from(
        WITH_TASK.join(runs, runs.c.id == waits.c.run_id)
    )
    found = found.where(waits.c.state == OPEN, waits.c.kind == states.AWAITING_INPUT, of_teams(waits.c.team, teams))
    if run is not None:
        found = found.where(waits.c.run_id == run)
    with database.read() as connection:
        rows = connection.execute(found.order_by(waits.c.created_at).limit(limit)).all()
    return [
        Question(
            row.run_id,
            row.dag_id,
            row.name,
            row.team,
            str(wait.question),
            wait.options,
            wait.default,
            row.created_at,
            row.deadline,
        )
        for row in rows
        for wait in [decode_wait(row.spec)]
    ]


def answer(database: Database, run: int, task: str, text: str, by: str, teams: Teams = None) -> None:
    """The first answer counts. Raises NotFound unless the task waits for one."""
    check_json(text, "an answer")
    if len(text) > _MAX_ANSWER:
        raise ShunterError(f"an answer may have {_MAX_ANSWER:,} characters, found {len(text):,}. Shorten it.")
    asking = (waits.c.state == OPEN) & (waits.c.kind == states.AWAITING_INPUT) & of_teams(waits.c.team, teams)
    asking &= waits.c.deadline.is_(None) | (waits.c.deadline > time.time())
    found = sql.select(waits).select_from(WITH_TASK).where(asking, waits.c.run_id == run, tasks.c.name == task)
    with database.write() as connection:
        if task.isprintable() and (row := connection.execute(found).first()):
            options = decode_wait(row.spec).options
            if options and text not in options:
                raise ShunterError(f"expected one of {', '.join(map(quote, options))}, found {quote(text)}.")
            given = waits.update().where(one_wait(run, row.seq, row.number), asking)
            if connection.execute(given.values(state=OVER, event=msgspec.json.encode(text), answered_by=by)).rowcount:
                return
    raise NotFound(f"no task {quote(task)} of run {run} is waiting for an answer. See `shunter dags questions`.")


def explain_wait(database: Database, run: int, seq: int) -> str:
    """A sentence for `why`, on a task that is deferred or awaiting input."""
    found = sql.select(waits, tasks.c.name).select_from(WITH_TASK).where(waits.c.run_id == run, waits.c.seq == seq)
    with database.read() as connection:
        row = connection.execute(found.order_by(waits.c.number.desc()).limit(1)).one()
    if row.state != OPEN:
        return "Its wait is over, and it goes on as soon as a scheduler sees that."
    wait = decode_wait(row.spec)
    until = f" until {datetime.fromtimestamp(row.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC" if row.deadline else ""
    if wait.trigger is None:
        return (
            f"It waits{until} for an answer to {quote(wait.question, 300)}. "
            f"To give one: shunter dags answer {run} {row.name} {'|'.join(wait.options or ['TEXT'])}"
        )
    what = f"It waits{until} for {wait.class_name}"
    triggerers = live_components(database, TRIGGERER)
    if holder := next((each for each in triggerers if each.id == row.triggerer), None):
        return f"{what}, which the triggerer in {holder.process} runs."
    if any(each.team in (row.team, ANY_TEAM) and row.queue in (each.queues or [row.queue]) for each in triggerers):
        return f"{what}, which a triggerer takes as soon as it has room."
    whose, flag = (f"the team {row.team!r}", f" --team-name {row.team}") if row.team else ("tasks without a team", "")
    return f"{what}, and no triggerer serves {whose} on the queue {row.queue!r}. To start one: shunter triggerer{flag}"
