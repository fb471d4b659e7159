"""shunter flower"""

import argparse
import os
import sys
from typing import Any, NoReturn

from shunter.cli.arguments import Commands, add_command, add_team, load_settings

_HANDED_ON = "SHUNTER_FLOWER_LOGINS"
_FLAGS = ("config", "team", "hostname", "port", "url_prefix", "queue")


def register(commands: Commands) -> None:
    parser = add_command(commands, "flower", flower, "serve Flower, the web page of workers and tasks")
    parser.add_argument("-H", "--hostname", metavar="ADDRESS", help="default: [celery] flower_host, or 127.0.0.1")
    parser.add_argument("-p", "--port", help="default: [celery] flower_port, or 5555")
    parser.add_argument("-u", "--url-prefix", metavar="PATH", help="default: [celery] flower_url_prefix")
    parser.add_argument("-A", "--basic-auth", metavar="USER:PASSWORD", help="default: [celery] flower_basic_auth")
    parser.add_argument("-q", "--queue", help="show the broker of this queue, if it has one of its own")
    add_team(parser)


def flower(options: argparse.Namespace) -> None:
    if options.basic_auth is not None:
        _restart_without_password(options)

    from shunter.broker_config.broker import Brokers
    from shunter.broker_config.flower_app import serve_flower
    from shunter.broker_config.listener import Listener
    from shunter.broker_config.option import Option
    from shunter.broker_config.options import flower
    from shunter.broker_config.settings import Found
    from shunter.cli.service_log import start_logging

    logins = os.environ.pop(_HANDED_ON, None)
    settings = load_settings(options)

    def chosen(option: Option[Any], flag: str, given: str | None) -> Any:
        return settings.parse(option, Found(given, flag)) if given else settings.get(option)

    listener = Listener(
        chosen(flower.FLOWER_HOST, "--hostname", options.hostname),
        chosen(flower.FLOWER_PORT, "--port", options.port),
        chosen(flower.FLOWER_URL_PREFIX, "--url-prefix", options.url_prefix),
        chosen(flower.FLOWER_BASIC_AUTH, "--basic-auth", logins),
    )
    brokers = Brokers(settings)
    start_logging(settings)
    serve_flower(settings, brokers.for_queue(options.queue) if options.queue else brokers.main(), listener)


def _restart_without_password(options: argparse.Namespace) -> NoReturn:
    """Every user of a host can read a process's arguments, but not its environment."""
    flags = [f"--{name.replace('_', '-')}={value}" for name in _FLAGS if (value := getattr(options, name))]
    argv = [sys.executable, "-P", "-m", "shunter", "flower", *flags]
    os.execve(sys.executable, argv, {**os.environ, _HANDED_ON: options.basic_auth})
