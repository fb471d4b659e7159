"""shunter stop"""

import argparse
import os
import signal
from pathlib import Path

from shunter.cli.arguments import Commands, add_command, add_team, load_settings
from shunter.cli.terminal import say


def register(commands: Commands) -> None:
    summary = "send SIGTERM to this host's workers, which then finish their tasks and exit"
    parser = add_command(commands, "stop", stop, summary)
    parser.add_argument("--pid", type=Path, metavar="FILE", help="only the worker that was started with this --pid")
    add_team(parser, "this team's workers, and not the global ones")


def stop(options: argparse.Namespace) -> int:
    from shunter.broker_config.locks import read_if_held
    from shunter.sdk.errors import ShunterError
    from shunter.worker.presence import local_workers

    settings = load_settings(options)
    if options.pid:
        try:
            text = (read_if_held(options.pid) or "").strip()
        except OSError as error:
            raise ShunterError(f"cannot read {options.pid}: {error.strerror}.") from None
        pids = [int(text)] if text.isdigit() else []
        why_none = (
            f"{options.pid} is stale: no worker holds it" if options.pid.exists() else f"there is no {options.pid}"
        )
    else:
        pids = [worker["pid"] for worker in local_workers(settings) if worker["team"] == settings.team]
        whose = f"of the team {settings.team!r}" if settings.team else "without a team"
        why_none = f"no worker {whose} runs here with its home in {settings.home}; any pid file there is stale"
    for pid in pids:
        try:
            os.kill(pid, signal.SIGTERM)
        except OSError as error:
            raise ShunterError(f"cannot signal the worker {pid}: {error.strerror}.") from None
        say(f"sent SIGTERM to the worker with pid {pid}. It finishes its tasks first; a second stop hands them back.")
    if not pids:
        say(f"{why_none}. No process was signalled.")
    return 0 if pids else 1
