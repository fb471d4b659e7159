"""shunter run"""

import argparse
import sys
from typing import Any

from shunter.cli.arguments import Commands, add_command, add_json, add_team, duration, load_settings
from shunter.sdk.errors import ShunterError

_DEFAULTS = ("queue", "executor", "timeout", "retries", "priority")


def register(commands: Commands) -> None:
    usage = "shunter run [options] FILE | - | -- CMD [ARG ...]"
    parser = add_command(commands, "run", run, "run tasks and wait for them", usage=usage)
    parser.set_defaults(after_dashes=None)
    parser.add_argument("file", nargs="?", metavar="FILE", help="a task a line; - reads them from stdin")
    parser.add_argument(
        "--format", choices=("lines", "jsonl"), help="shell commands, or JSON objects (default: by name)"
    )
    parser.add_argument("-q", "--queue", help="for tasks that name none, as are the next four")
    parser.add_argument("--executor", help="a name or alias from [core] executor")
    parser.add_argument("--timeout", type=duration, help="the limit on each attempt, such as 90s or 5m")
    parser.add_argument("--retries", type=int, help="how often to try again after a failure (default 0)")
    parser.add_argument("--priority", type=int, help="higher runs first (default 0)")
    add_team(parser, "run as this team")
    add_json(parser, "print a JSON object for each task as it ends")


def run(options: argparse.Namespace) -> int:
    from contextlib import closing

    from shunter.cli.foreground import Foreground
    from shunter.scheduler.installation import Installation
    from shunter.scheduler.loading import load_run
    from shunter.scheduler.taskfile import BadTask, open_task_file, read_tasks
    from shunter.sdk import Task

    if (options.file is None) == (not options.after_dashes):
        raise ShunterError("expected one of a task file, `-` for stdin, or `--` and a command. See shunter run --help.")
    defaults: dict[str, Any] = {name: value for name in _DEFAULTS if (value := getattr(options, name)) is not None}
    single = Task(options.after_dashes or "true", **defaults)
    single.check()
    with closing(Installation(load_settings(options))) as installation:
        database, executors = installation.database, installation.executors
        if options.file is None:
            lease = load_run(database, executors, single.label, options.team, [(1, single)])
        else:
            name = "stdin" if options.file == "-" else options.file
            as_json = options.format == "jsonl" if options.format else name.lower().endswith(".jsonl")
            with open_task_file(sys.stdin.fileno() if options.file == "-" else options.file) as file:
                try:
                    shown = name.encode(errors="backslashreplace").decode()
                    lease = load_run(database, executors, shown, options.team, read_tasks(file, as_json, defaults))
                except BadTask as error:
                    raise ShunterError(f"{name}, line {error.seq}: {error} Nothing was run.") from None
        return Foreground(installation, lease, options.json).drive()
