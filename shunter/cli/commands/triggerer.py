"""shunter triggerer"""

import argparse

from shunter.cli.arguments import Commands, add_command, load_settings


def register(commands: Commands) -> None:
    parser = add_command(commands, "triggerer", triggerer, "run the triggers of deferred tasks")
    parser.add_argument(
        "-t", "--team-name", dest="team", metavar="TEAM", help="this team's triggers (default: those without a team)"
    )
    parser.add_argument("-q", "--queues", metavar="A,B", help="only those of tasks on these queues (default: all)")


def triggerer(options: argparse.Namespace) -> None:
    from contextlib import closing

    from shunter.cli.service_log import start_logging
    from shunter.scheduler.dags.service import serve
    from shunter.scheduler.dags.triggerer import Triggerer
    from shunter.scheduler.installation import Installation
    from shunter.worker.plan import split_queues

    queues = [] if options.queues is None else split_queues(options.queues)
    start_logging(settings := load_settings(options))
    with closing(Installation(settings)) as installation:
        detail = f"{f'team {options.team}, ' if options.team else ''}queues {', '.join(queues) or '(all)'}"
        serve(Triggerer(installation, options.team, queues), "triggerer", detail)
