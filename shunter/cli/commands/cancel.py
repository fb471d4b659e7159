"""shunter cancel"""

import argparse

from shunter.cli.arguments import Commands, add_command, add_team, duration, load_settings
from shunter.cli.terminal import say


def register(commands: Commands) -> None:
    parser = add_command(commands, "cancel", cancel, "cancel a run or some of its tasks, whether they wait or run")
    parser.add_argument("run", metavar="RUN", help="its number, or last")
    parser.add_argument("tasks", metavar="TASK", nargs="*", help="default: all")
    parser.add_argument("--wait", type=duration, metavar="TIME", help="for them to end (default: kill_grace + 20s)")
    add_team(parser, "with last: this team's last run")


def cancel(options: argparse.Namespace) -> int:
    from contextlib import closing

    from shunter.scheduler.installation import Installation
    from shunter.scheduler.operations.cancel import cancel as cancel_tasks
    from shunter.scheduler.operations.wording import counted
    from shunter.scheduler.runs import find_run

    with closing(Installation(load_settings(options))) as installation:
        run = find_run(installation.database, options.run, options.team, any_team=False)
        done = cancel_tasks(installation, run, options.tasks, options.wait)
    for notice in done.notices:
        say(notice)
    if not done.requested:
        say(f"run {run}: nothing to cancel, for {'that has' if options.tasks else 'all its tasks have'} already ended.")
    elif done.unfinished:
        say(
            f"run {run}: the cancel is stored, but {done.unfinished:,} of {counted(done.requested, 'task')} "
            f"did not end yet. Repeat this command to wait for that, or see: shunter why {run}"
        )
    else:
        say(f"run {run}: cancelled {counted(done.requested, 'task')}.")
    return 1 if done.unfinished else 0
