"""shunter why"""

import argparse

from shunter.cli.arguments import Commands, add_command, add_json, add_team, load_settings
from shunter.cli.terminal import plain


def register(commands: Commands) -> None:
    parser = add_command(commands, "why", why, "say why a task waits or how it ended, and what to do")
    parser.add_argument("run", metavar="RUN", help="its number, or last")
    parser.add_argument("task", metavar="TASK", nargs="?", help="default: a few that stand for the whole run")
    add_team(parser, "with last: this team's last run")
    add_json(parser)


def why(options: argparse.Namespace) -> None:
    from contextlib import closing

    import msgspec

    from shunter.scheduler.installation import Installation
    from shunter.scheduler.operations.why import why as explain
    from shunter.scheduler.runs import find_run

    with closing(Installation(load_settings(options))) as installation:
        found = explain(installation, find_run(installation.database, options.run, options.team), options.task)
    if options.json:
        print(msgspec.json.encode(found).decode())
        return
    lines = [] if options.task else [found.sentence]
    for task in found.tasks:
        lines.append(task.sentence)
        if options.task or len(task.attempts) > 1:
            lines += [f"  {attempt}" for attempt in task.attempts]
        if task.others:
            lines.append(f"  and {task.others:,} more like it")
    for line in lines:
        print(plain(line).replace("\n", "\\n").replace("\r", "\\r"))
