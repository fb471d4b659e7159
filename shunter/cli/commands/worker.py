"""shunter worker"""

import argparse
from pathlib import Path

from shunter.cli.arguments import Commands, add_command, add_team, duration, load_settings, positive


def register(commands: Commands) -> None:
    parser = add_command(commands, "worker", worker, "take tasks from queues and run them")
    parser.add_argument("-q", "--queues", metavar="A,B", help="default: [operators] default_queue")
    parser.add_argument("-c", "--concurrency", type=positive, metavar="N", help="default: [celery] worker_concurrency")
    parser.add_argument("-H", "--celery-hostname", metavar="NAME", help="its name, such as gpu1@%%h")
    parser.add_argument("--pid", type=Path, metavar="FILE", help="write its pid here, for `shunter stop --pid`")
    parser.add_argument(
        "--drain-timeout", type=duration, metavar="TIME", help="once draining, hand back what still runs after this"
    )
    parser.add_argument("--idle-timeout", type=duration, metavar="TIME", help="exit after this long without a task")
    parser.add_argument("--min-free-memory", metavar="SIZE", help="take no new task while less is free, such as 2GiB")
    parser.add_argument("--airflow", action="store_true", help="run Airflow's workloads, with Airflow's own settings")
    parser.add_argument("-s", "--skip-serve-logs", action="store_true", help="with --airflow: do not serve task logs")
    add_team(parser)


def worker(options: argparse.Namespace) -> None:
    from shunter.broker_config.options.celery import MIN_FREE_MEMORY
    from shunter.broker_config.settings import Found
    from shunter.cli.service_log import start_logging
    from shunter.worker.plan import Plan
    from shunter.worker.serve import serve

    airflow = None
    if options.airflow:
        from shunter.airflow.worker import AirflowWorker

        airflow = AirflowWorker(options.config, options.team, serve_logs=not options.skip_serve_logs)
    settings = airflow.settings if airflow else load_settings(options)
    plan = Plan.of(settings, options.queues, options.concurrency, options.celery_hostname)
    plan.pid_file = options.pid
    if options.drain_timeout is not None:
        plan.drain_timeout = options.drain_timeout
    if options.idle_timeout is not None:
        plan.idle_timeout = options.idle_timeout
    if options.min_free_memory is not None:
        plan.min_free_memory = settings.parse(MIN_FREE_MEMORY, Found(options.min_free_memory, "--min-free-memory"))
    start_logging(settings)
    airflow.serve(plan) if airflow else serve(settings, plan)
