"""shunter worker"""

import argparse
from pathlib import Path

from shunter.cli.arguments import Commands, add_command, add_team, load_settings, positive


def register(commands: Commands) -> None:
    parser = add_command(commands, "worker", worker, "take tasks from queues and run them")
    parser.add_argument("-q", "--queues", metavar="A,B", help="default: [operators] default_queue")
    parser.add_argument("-c", "--concurrency", type=positive, metavar="N", help="default: [celery] worker_concurrency")
    parser.add_argument("-H", "--celery-hostname", metavar="NAME", help="its name, such as gpu1@%%h")
    parser.add_argument("--pid", type=Path, metavar="FILE", help="write its pid here, for `shunter stop --pid`")
    add_team(parser)


def worker(options: argparse.Namespace) -> None:
    from shunter.cli.service_log import start_logging
    from shunter.worker.plan import Plan
    from shunter.worker.serve import serve

    settings = load_settings(options)
    plan = Plan.of(settings, options.queues, options.concurrency, options.celery_hostname)
    plan.pid_file = options.pid
    start_logging()
    serve(settings, plan)
