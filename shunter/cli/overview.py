"""Queues, workers and runs as tables. Every cell is text, never markup."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing

import msgspec
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from shunter.broker_config.survey import QueueStatus, WorkerStatus
from shunter.cli.arguments import load_settings
from shunter.cli.terminal import plain, say
from shunter.scheduler import states
from shunter.scheduler.operations.status import RunStatus, Status
from shunter.scheduler.operations.watcher import Watcher
from shunter.scheduler.operations.why import describe_tally
from shunter.scheduler.operations.wording import span

_NUMBERS = {"WAITING", "RUNNING", "OLDEST", "WORKERS", "SLOTS", "BUSY", "LAST SEEN", "RUN", "AGE", "BYTES"}
_NAME_WIDTH = 32
_UNLIMITED = 100_000
_ALARM = "bold red"


def console() -> Console:
    """What goes to a pipe or a file is never wrapped."""
    return Console(width=None if sys.stdout.isatty() else _UNLIMITED, highlight=False)


def print_json(data: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(data) + b"\n")
    sys.stdout.flush()


def show(part: RenderableType) -> None:
    with (terminal := console()).capture() as captured:
        terminal.print(part)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def text(value: object, style: str = "") -> Text:
    return Text(plain(str(value)).replace("\n", "\\n").replace("\r", "\\r"), style)


def table(headings: Sequence[str], rows: Sequence[tuple[Sequence[object], bool]], when_empty: str) -> RenderableType:
    """Each row comes with whether it must stand out. A column of nothing but None is left out."""
    if not rows:
        return text(when_empty)
    kept = [index for index in range(len(headings)) if any(cells[index] is not None for cells, _ in rows)]
    made = Table(box=None, pad_edge=False, header_style="bold")
    for index in kept:
        made.add_column(headings[index], justify="right" if headings[index] in _NUMBERS else "left", overflow="fold")
    for cells, alarming in rows:
        shown = ("-" if cells[index] is None else cells[index] for index in kept)
        made.add_row(*(text(f"{cell:,}" if isinstance(cell, int) else cell, _ALARM * alarming) for cell in shown))
    return made


def queue_table(status: Status) -> RenderableType:
    def row(queue: QueueStatus) -> Sequence[object]:
        oldest = "-" if queue.oldest_wait is None else span(queue.oldest_wait)
        served = (len(queue.workers), queue.slots) if queue.surveyed else ("-", "-")
        return queue.name, queue.team, queue.waiting, queue.running, oldest, *served, _queue_note(queue)

    headings = ("QUEUE", "TEAM", "WAITING", "RUNNING", "OLDEST", "WORKERS", "SLOTS", "")
    rows = [(row(queue), bool(queue.problem)) for queue in status.queues]
    return table(headings, rows, "No queue is in use." if status.complete else "No queue can be seen.")


def _queue_note(queue: QueueStatus) -> str:
    if not queue.surveyed:
        return "BROKER AWAY" if queue.problem else f"on {queue.broker}"
    return "PAUSED" if queue.paused else "NO WORKER" if queue.problem else ""


def worker_table(status: Status) -> RenderableType:
    def row(worker: WorkerStatus) -> Sequence[object]:
        state = worker.state if worker.alive else worker.state.upper()
        seen = f"{span(worker.last_seen)} ago"
        return worker.name, worker.team, state, worker.busy, worker.slots, ",".join(worker.queues), seen

    headings = ("WORKER", "TEAM", "STATE", "BUSY", "SLOTS", "QUEUES", "LAST SEEN")
    rows = [(row(worker), not worker.alive) for worker in status.workers]
    return table(headings, rows, "No worker is up." if status.complete else "No worker can be seen.")


def run_table(status: Status) -> RenderableType:
    def row(run: RunStatus) -> tuple[Sequence[object], bool]:
        stuck = run.state == states.RUNNING and not run.owner
        name = run.name if len(run.name) <= _NAME_WIDTH else f"{run.name[: _NAME_WIDTH - 3]}..."
        age = span(time.time() - run.created_at)
        return (str(run.id), run.team, "NO OWNER" if stuck else run.state, age, name, describe_tally(run.tasks)), stuck

    headings, rows = ("RUN", "TEAM", "STATE", "AGE", "NAME", "TASKS"), [row(run) for run in status.runs]
    return table(headings, rows, "No run yet." if status.complete else "No run can be seen.")


def overview(status: Status) -> RenderableType:
    parts = [queue_table(status), Text(), worker_table(status), Text(), run_table(status)]
    if status.components:
        rows = [((each.kind, each.team, each.process), False) for each in status.components]
        parts += [Text(), table(("COMPONENT", "TEAM", "WHERE"), rows, "")]
    notes = [text(f"! {problem}", _ALARM) for problem in status.problems]
    notes += [text(unknown) for unknown in dict.fromkeys(broker.unknown for broker in status.brokers) if unknown]
    return Group(*parts, *([Text(), *notes] if notes else []))


def print_listing(
    options: argparse.Namespace, pick: Callable[[Status], object], tabulate: Callable[[Status], RenderableType]
) -> int:
    """One part of the status. Returns the exit status."""
    with closing(Watcher(load_settings(options))) as watcher:
        status = watcher.look(recent=None)
    print_json(pick(status)) if options.json else show(tabulate(status))
    for problem in () if status.complete else status.problems:
        say(problem)
    return 0 if status.complete else 1
