"""The `airflow celery` commands, with the stock flags. Airflow loads this for every command, so it does no work."""

from typing import Any

from airflow.cli import cli_config as shared
from airflow.cli.cli_config import ActionCommand, Arg, GroupCommand, lazy_load_command

_DAEMON = (shared.ARG_PID, shared.ARG_DAEMON, shared.ARG_STDOUT, shared.ARG_STDERR, shared.ARG_LOG_FILE)
_TEAM = Arg(("-t", "--team"), help="Use this team's broker and settings")
_NAME = Arg(("-H", "--celery-hostname"), required=True, help="The worker's full name, as list-workers shows it")
_QUEUES = Arg(("-q", "--queues"), required=True, help="Queues, with commas between them")
_WORKER = (
    Arg(("-q", "--queues"), help="Queues, with commas between them. Default: [operators] default_queue"),
    Arg(("-c", "--concurrency"), type=int, help="How many workloads run at once. Default: [celery] worker_concurrency"),
    Arg(("-H", "--celery-hostname"), help="The worker's name"),
    Arg(("-u", "--umask"), help="The umask of a daemon. Default: [celery] worker_umask"),
    Arg(("-a", "--autoscale"), help="MAX,MIN. MAX is the concurrency: an idle slot costs nothing"),
    Arg(("--without-mingle",), action="store_true", help="Always so"),
    Arg(("--without-gossip",), action="store_true", help="Always so"),
    shared.ARG_SKIP_SERVE_LOGS,
)
_FLOWER = (
    Arg(("-H", "--hostname"), help="The address to listen on. Default: [celery] flower_host"),
    Arg(("-p", "--port"), help="Default: [celery] flower_port"),
    Arg(("-u", "--url-prefix"), help="Default: [celery] flower_url_prefix"),
    Arg(("-A", "--basic-auth"), help="user:password pairs, with commas. Default: [celery] flower_basic_auth"),
    Arg(("-c", "--flower-conf"), help="Refused: a file could undo the guards around Flower"),
    Arg(("-a", "--broker-api"), help="Not needed: queues are counted through the broker itself"),
)
_COMMANDS = {
    "worker": ("Start a worker", (*_WORKER, _TEAM, *_DAEMON)),
    "flower": ("Start Flower", (*_FLOWER, _TEAM, *_DAEMON)),
    "stop": ("Let the worker of a pid file finish its workloads and stop", (shared.ARG_PID,)),
    "list-workers": ("List the workers and their queues", (shared.ARG_OUTPUT, _TEAM)),
    "shutdown-worker": ("Let a worker finish its workloads and stop", (_NAME, _TEAM)),
    "shutdown-all-workers": ("Let every worker finish its workloads and stop", (shared.ARG_YES, _TEAM)),
    "add-queue": ("Have a worker take from more queues", (_QUEUES, _NAME, _TEAM)),
    "remove-queue": ("Have a worker stop taking from some queues", (_QUEUES, _NAME, _TEAM)),
    "remove-all-queues": ("Have a worker stop taking from any queue", (_NAME, _TEAM)),
}


def get_commands() -> list[Any]:
    commands = [
        ActionCommand(
            name=name,
            help=summary,
            func=lazy_load_command(f"shunter.airflow.commands.{name.replace('-', '_')}"),
            args=(*flags, shared.ARG_VERBOSE),
        )
        for name, (summary, flags) in _COMMANDS.items()
    ]
    return [GroupCommand(name="celery", help="Shunter's Celery workers", subcommands=commands)]
