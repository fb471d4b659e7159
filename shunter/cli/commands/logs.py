"""shunter logs"""

import argparse
import sys
from typing import TYPE_CHECKING

from shunter.cli.arguments import Commands, add_command, add_team, load_settings, positive
from shunter.cli.terminal import plain_output, say

if TYPE_CHECKING:
    from shunter.scheduler.operations.output import Passage


def register(commands: Commands) -> None:
    parser = add_command(commands, "logs", logs, "print what tasks wrote: their stdout to stdout, stderr to stderr")
    parser.add_argument("run", metavar="RUN", help="its number, or last")
    parser.add_argument("task", metavar="TASK", nargs="?", help="default: all")
    parser.add_argument("-f", "--follow", action="store_true", help="go on as they write, until they have ended")
    parser.add_argument("--attempt", type=positive, metavar="N", help="default: the latest")
    add_team(parser, "with last: this team's last run")


def logs(options: argparse.Namespace) -> None:
    from contextlib import closing

    from shunter.scheduler.installation import Installation
    from shunter.scheduler.operations.output import read_output
    from shunter.scheduler.runs import find_run

    printer = _Printer(names_tasks=options.task is None)
    with closing(Installation(load_settings(options))) as installation:
        run = find_run(installation.database, options.run, options.team)
        for item in read_output(installation, run, options.task, options.attempt, options.follow):
            printer.remark(item) if isinstance(item, str) else printer.print(item)
    printer.end_line()
    if printer.last is None:
        say(f"no output{f' from task {options.task}' if options.task else ''} in run {run}. See: shunter why {run}")


class _Printer:
    """A pipe or a file gets the bytes as they were written. Everything of our own goes to stderr."""

    def __init__(self, names_tasks: bool) -> None:
        self._names_tasks = names_tasks
        self._mid_line = False
        self.last: Passage | None = None

    def print(self, passage: Passage) -> None:
        last, self.last = self.last, passage
        if last and (last.task, last.attempt) == (passage.task, passage.attempt):
            if last.delivery != passage.delivery:
                self.remark(f"==> task {passage.task} lost its worker here, and started again")
        elif self._names_tasks or last or passage.attempt > 1:
            self.remark(f"==> task {passage.task}{f', attempt {passage.attempt}' * (passage.attempt > 1)}")
        file = sys.stdout if passage.stream == "stdout" else sys.stderr
        is_terminal = file.isatty()
        for piece in filter(None, plain_output(passage.pieces) if is_terminal else passage.pieces):
            file.buffer.write(piece)
            self._mid_line = is_terminal and not piece.endswith(b"\n")
        file.buffer.flush()

    def remark(self, text: str) -> None:
        self.end_line()
        say(text)

    def end_line(self) -> None:
        if self._mid_line:
            say("")
        self._mid_line = False
