"""What the `airflow celery` commands do."""

import logging
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

from airflow import settings as airflow_settings
from airflow.cli.commands.daemon_utils import run_command_with_daemon_option
from airflow.cli.simple_table import AirflowConsole
from airflow.utils.cli import action_cli, setup_locations

from shunter.airflow.conf import read_scope, written
from shunter.broker_config.broker import Brokers
from shunter.broker_config.locks import read_if_held
from shunter.broker_config.option import Option
from shunter.broker_config.options import flower as flower_options
from shunter.broker_config.remote import remote_control
from shunter.broker_config.settings import Found
from shunter.sdk.errors import ShunterError, quote, suggest
from shunter.worker.plan import split_queues


def _command(work: Callable[[Namespace], None]) -> Any:
    @wraps(work)
    def explained(args: Namespace) -> None:
        try:
            work(args)
        except ShunterError as error:
            print(f"error: {error}", file=sys.stderr)
            raise SystemExit(2) from None

    return action_cli(check_db=False)(explained)


@_command
def worker(args: Namespace) -> None:
    """Becomes `shunter worker --airflow`, and so gives back the memory that Airflow's command line took."""
    scope = read_scope(args.team).settings()
    Brokers(scope).all()  # While there is still a terminal to complain to.
    flags = {
        "queues": args.queues,
        "concurrency": args.autoscale.partition(",")[0] if args.autoscale else args.concurrency,
        "celery-hostname": args.celery_hostname,
        "team": args.team,
        "pid": _pid_file(args) if args.daemon or args.pid else None,
    }
    argv = [sys.executable, "-P", "-m", "shunter", "worker", "--airflow"]
    argv += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    argv += ["--skip-serve-logs"] if args.skip_serve_logs else []
    if args.verbose:
        os.environ["AIRFLOW__LOGGING__CELERY_LOGGING_LEVEL"] = "DEBUG"
    args.stderr = args.stderr or args.log_file  # The worker's own log is its stderr.
    umask = args.umask or written(args.team, "celery", "worker_umask") or airflow_settings.DAEMON_UMASK
    run_command_with_daemon_option(
        args=args, process_name="worker", callback=lambda: os.execv(sys.executable, argv), umask=umask
    )


def _pid_file(args: Namespace) -> str:
    return str(setup_locations(process="worker", pid=args.pid)[0])


@_command
def stop(args: Namespace) -> None:
    path = Path(_pid_file(args))
    # A worker locks the file, so a pid that has passed to another process is never signalled.
    if pid := read_if_held(path):
        os.kill(int(pid), signal.SIGTERM)
    else:
        print(f"No running worker holds {path}.", file=sys.stderr)


@_command
def flower(args: Namespace) -> None:
    from shunter.broker_config.flower_app import Listener, serve_flower

    if args.flower_conf:
        raise ShunterError("--flower-conf is not supported. Use the flags, or run `celery flower` by itself.")
    settings = read_scope(args.team).settings()

    def chosen(option: Option[Any], flag: str) -> Any:
        given = getattr(args, flag.replace("-", "_"))
        return settings.parse(option, Found(given, f"--{flag}")) if given else settings.get(option)

    listener = Listener(
        chosen(flower_options.FLOWER_HOST, "hostname"),
        chosen(flower_options.FLOWER_PORT, "port"),
        chosen(flower_options.FLOWER_URL_PREFIX, "url-prefix"),
        chosen(flower_options.FLOWER_BASIC_AUTH, "basic-auth"),
    )
    broker = Brokers(settings).main()
    logging.getLogger("shunter").setLevel(logging.INFO)
    run_command_with_daemon_option(
        args=args, process_name="flower", callback=lambda: serve_flower(settings, broker, listener)
    )


def _ask(args: Namespace, command: str, name: str | None = None, **arguments: Any) -> dict[str, Any]:
    """On every broker of the scope, until the one named has answered."""
    settings = read_scope(args.team).settings()
    replies: dict[str, Any] = {}
    for broker in Brokers(settings).all():
        with remote_control(settings, broker) as remote:
            replies |= remote.ask(command, [name] if name else None, **arguments)
        if name in replies:
            break
    return replies


def _tell(args: Namespace, command: str, **arguments: Any) -> Any:
    name = args.celery_hostname
    reply = _ask(args, command, name, **arguments).get(name)
    if reply is None:
        hint = suggest(name, _ask(args, "ping"))
        raise ShunterError(f"no worker named {quote(name)} answered.{hint} See `airflow celery list-workers`.")
    if isinstance(reply, dict) and "error" in reply:
        raise ShunterError(f"{name}: {reply['error']}")
    return reply


def _names(queues: Iterable[dict[str, Any]]) -> list[str]:
    return [queue["name"] for queue in queues]


@_command
def list_workers(args: Namespace) -> None:
    found = sorted(_ask(args, "active_queues").items())
    rows = [{"worker_name": name, "queues": _names(queues)} for name, queues in found]
    AirflowConsole().print_as(data=rows, output=args.output)


@_command
def shutdown_worker(args: Namespace) -> None:
    _tell(args, "ping")
    _ask(args, "shutdown", args.celery_hostname)  # A stock worker leaves without a reply.


@_command
def shutdown_all_workers(args: Namespace) -> None:
    if not args.yes and input("Stop every worker of this broker? (y/n) ").strip().lower() not in ("y", "yes"):
        raise SystemExit("Cancelled")
    _ask(args, "shutdown")


@_command
def add_queue(args: Namespace) -> None:
    for queue in split_queues(args.queues):
        _tell(args, "add_consumer", queue=queue)


@_command
def remove_queue(args: Namespace) -> None:
    for queue in split_queues(args.queues):
        _tell(args, "cancel_consumer", queue=queue)


@_command
def remove_all_queues(args: Namespace) -> None:
    for queue in _names(_tell(args, "active_queues")):
        _tell(args, "cancel_consumer", queue=queue)
