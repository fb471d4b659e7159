"""shunter scheduler"""

import argparse

from shunter.cli.arguments import Commands, add_command, load_settings


def register(commands: Commands) -> None:
    add_command(commands, "scheduler", scheduler, "start Dags' runs when they are due, and drive them")


def scheduler(options: argparse.Namespace) -> None:
    from contextlib import closing

    from shunter.cli.service_log import start_logging
    from shunter.scheduler.dags.scheduler import Scheduler
    from shunter.scheduler.dags.service import serve
    from shunter.scheduler.installation import Installation

    start_logging(settings := load_settings(options))
    with closing(Installation(settings)) as installation:
        labels = dict.fromkeys(entry.label for entry in installation.executors.entries)
        serve(Scheduler(installation), "scheduler", f"with {', '.join(labels)}")
