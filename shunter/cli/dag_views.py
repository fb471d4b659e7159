"""Dags, their errors and their questions, as the command line shows them."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from rich.console import RenderableType
from rich.text import Text

from shunter.cli.overview import print_json, show, table
from shunter.cli.terminal import plain
from shunter.scheduler.dags.catalog import ACTIVE, DagError, DagInfo
from shunter.scheduler.dags.waits import Question
from shunter.scheduler.operations.wording import span


def print_found[T](found: Sequence[T], view: Callable[[Sequence[T]], RenderableType], as_json: bool) -> None:
    if as_json:
        print_json(found)
    else:
        show(view(found))


def dag_table(dags: Sequence[DagInfo]) -> RenderableType:
    def row(dag: DagInfo) -> tuple[object, ...]:
        state = "paused" if dag.paused and dag.state == ACTIVE else dag.state
        next_run = dag.next_run and f"{datetime.fromtimestamp(dag.next_run, UTC):%Y-%m-%d %H:%M:%S} UTC"
        last_run = dag.last_run and f"{dag.last_run} ({dag.last_run_state})"
        return dag.dag_id, dag.team, state, dag.schedule or None, next_run, last_run, f"{dag.bundle}/{dag.file}"

    headings = ("DAG", "TEAM", "STATE", "SCHEDULE", "NEXT RUN", "LAST RUN", "FILE")
    return table(headings, [(row(dag), dag.state != ACTIVE) for dag in dags], "There is no Dag.")


def error_lines(errors: Sequence[DagError]) -> RenderableType:
    return Text("\n".join(plain(" ".join(str(error).splitlines())) for error in errors) or "No file has an error.")


def question_table(questions: Sequence[Question]) -> RenderableType:
    def row(each: Question) -> tuple[object, ...]:
        left = each.deadline and span(each.deadline - time.time())
        return each.run, each.dag_id, each.task, left, " | ".join(each.options or ["any text"]), each.question

    headings = ("RUN", "DAG", "TASK", "TIME LEFT", "ANSWERS", "QUESTION")
    return table(headings, [(row(each), False) for each in questions], "No task waits for an answer.")
