"""shunter metrics"""

import argparse
import sys

from shunter.cli.arguments import Commands, add_command, add_team, load_settings


def register(commands: Commands) -> None:
    parser = add_command(commands, "metrics", metrics, "print or serve Prometheus metrics of queues and workers")
    parser.add_argument("-p", "--port", help="serve them at /metrics on this port, instead of printing them once")
    parser.add_argument("-H", "--hostname", metavar="ADDRESS", help="default: [shunter] metrics_host, or 127.0.0.1")
    add_team(parser, "only this team's (default: all)")


def metrics(options: argparse.Namespace) -> None:
    from contextlib import closing

    from prometheus_client import generate_latest

    from shunter.broker_config.listener import Listener
    from shunter.broker_config.options import flower, operations
    from shunter.cli.service_log import start_logging
    from shunter.scheduler.operations.metrics import registry_of, serve_metrics
    from shunter.scheduler.operations.watcher import Watcher
    from shunter.sdk.errors import ShunterError, quote

    settings = load_settings(options)
    with closing(Watcher(settings)) as watcher:
        if options.port is None:
            sys.stdout.buffer.write(generate_latest(registry_of(watcher)))
            return
        try:
            port = flower.PORT.parse(options.port)
        except ValueError as error:
            raise ShunterError(f"--port: {error}, found {quote(options.port)}.") from None
        host = options.hostname or settings.get(operations.METRICS_HOST)
        listener = Listener(host, port, "", settings.get(operations.METRICS_BASIC_AUTH))
        listener.check(settings, operations.METRICS_BASIC_AUTH)
        start_logging(settings)
        serve_metrics(registry_of(watcher), listener)
