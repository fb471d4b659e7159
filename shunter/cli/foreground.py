"""Drive one run from the command line until it ends, and show how it goes."""

import signal
import sys
import time
from typing import TYPE_CHECKING

import sqlalchemy as sql

from shunter.cli.printer import Printer
from shunter.cli.terminal import say
from shunter.scheduler import states
from shunter.scheduler.database import Database, DatabaseError
from shunter.scheduler.installation import Installation
from shunter.scheduler.live import Finished, Run
from shunter.scheduler.loop import Loop
from shunter.scheduler.ownership import Lease
from shunter.scheduler.tables import tasks
from shunter.sdk.errors import ShunterError

if TYPE_CHECKING:
    from shunter.cli.progress import Bar

_REDRAW = 0.1
_BAR_AFTER = 0.3
_CANCEL_PATIENCE = 15.0
_FAILURES_SHOWN = 20


class Foreground:
    def __init__(self, installation: Installation, lease: Lease, as_json: bool) -> None:
        self._database = installation.database
        self._printer = Printer(self._database, as_json)
        self._loop = Loop(installation.settings, self._database, installation.executors, self)
        self._loop.on_move = installation.tell_listeners
        self._run = self._loop.drive(lease)
        self._bar: Bar | None = None
        self._began = time.monotonic()
        self._next_redraw = self._began + _BAR_AFTER if sys.stderr.isatty() else None
        self._signals = 0
        self._give_up_at: float | None = None

    def drive(self) -> int:
        """Returns the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note_signal)
        try:
            while self._loop.runs and not self._interrupted_for_good():
                self._loop.turn(_REDRAW if self._next_redraw else None)
                self._redraw()
        except DatabaseError as error:
            raise ShunterError(f"{error} When it is mended, carry on with: shunter resume {self._run.id}") from None
        finally:
            self._hide_bar()
            self._loop.close()
        return self._conclude()

    def _note_signal(self, number: int, _: object) -> None:
        self._signals += 1
        if self._signals > 1:
            signal.signal(number, signal.SIG_DFL)  # A third ends us even in a write that nobody reads.
        self._loop.wake()

    def _interrupted_for_good(self) -> bool:
        if self._signals and self._give_up_at is None:
            self._give_up_at = time.monotonic() + _CANCEL_PATIENCE
            self.notice("cancelling the run's tasks. Press Ctrl-C again to leave without waiting for them.")
            self._loop.cancel(self._run, states.Cancel.INTERRUPTED)
            return False
        return self._signals > 1 or (self._give_up_at is not None and time.monotonic() > self._give_up_at)

    def _redraw(self) -> None:
        if self._next_redraw and time.monotonic() >= self._next_redraw:
            from shunter.cli.progress import Bar

            self._bar = self._bar or Bar(self._run)
            self._bar.show(self._loop.running)
            self._next_redraw = time.monotonic() + _REDRAW

    def _hide_bar(self) -> None:
        if self._bar:
            self._bar.hide()

    def tasks_finished(self, finished: list[Finished]) -> None:
        if self._printer.has_something_for(finished):
            self._hide_bar()
            self._printer.print(finished)

    def run_ended(self, run: Run) -> None:
        pass

    def notice(self, text: str) -> None:
        self._hide_bar()
        say(text)

    def _conclude(self) -> int:
        run = self._run
        if run.state is None:
            raise ShunterError(f"run {run.id} was taken over by another process, which carries on with it.")
        for line in describe_failures(self._database, run.id, run.finished[states.FAILED]):
            say(line)
        say(f"run {run.id}: {describe_counts(run)} in {time.monotonic() - self._began:.1f} s")
        if self._printer.problem:
            say(f"error: {self._printer.problem} What was printed is incomplete; see: shunter logs {run.id}")
        if self._signals and run.state != states.SUCCESS:
            say(f"To carry on: shunter resume {run.id}")
            return 130
        if run.state != states.SUCCESS:
            say(f"To run again those that did not succeed: shunter resume {run.id} --failed")
        return 2 if self._printer.problem else 0 if run.state == states.SUCCESS else 1


def describe_counts(run: Run) -> str:
    words = ("succeeded", "failed", "cancelled", "not run because a task before them did not succeed")
    counts = [*(run.finished[state] for state in states.FINAL), run.unfinished]
    parts = zip(counts, (*words, "unfinished"), strict=True)
    return ", ".join(f"{count:,} {word}" for count, word in parts if count) or "no tasks"


def describe_failures(database: Database, run: int, count: int) -> list[str]:
    if not count:
        return []
    failed = sql.select(tasks).where(tasks.c.run_id == run, tasks.c.state == states.FAILED).order_by(tasks.c.seq)
    with database.read() as connection:
        rows = connection.execute(failed.limit(_FAILURES_SHOWN)).all()
    lines = [
        f"task {row.name} failed{f' on {row.worker}' if row.worker else ''}"
        f"{f' after {row.attempts} attempts' if row.attempts > 1 else ''}: {row.reason}"
        for row in rows
    ]
    return lines + [f"and {count - len(rows):,} more"] * (count > len(rows))
