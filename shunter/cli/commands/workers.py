"""shunter workers"""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from shunter.cli.arguments import Commands, Handler, add_command, add_json, add_team, load_settings
from shunter.cli.terminal import say
from shunter.sdk.errors import ShunterError

if TYPE_CHECKING:
    from shunter.scheduler.operations.workers import Reply


def register(commands: Commands) -> None:
    summary = "list workers on any host, scale them down, or change their queues"
    actions = commands.add_parser("workers", help=summary).add_subparsers(metavar="ACTION", required=True)
    parser = add_command(actions, "list", list_workers, "show each worker's slots, queues and last sign of life")
    add_team(parser, "only this team's (default: all)")
    add_json(parser)
    _add_order(actions, "drain", stop, "have workers finish their tasks and exit")
    _add_order(actions, "shutdown", stop, "have workers stop their tasks, hand them back and exit")
    _add_order(actions, "add-queue", change_queues, "have workers take tasks from one more queue")
    _add_order(actions, "remove-queue", change_queues, "have workers take no more tasks from a queue")


def _add_order(actions: Commands, name: str, handler: Handler, summary: str) -> None:
    parser = add_command(actions, name, handler, summary)
    parser.set_defaults(order=name.replace("-", "_"))
    if handler is stop:
        parser.add_argument("--wait", action="store_true", help="return only once they have exited")
    else:
        parser.add_argument("queue", metavar="QUEUE")
    parser.add_argument("names", metavar="WORKER", nargs="*", help="a name, its part before the @, or '*@host'")
    parser.add_argument("--all", action="store_true", help="every worker of the scope")
    add_team(parser, "this team's workers, and not the global ones")
    add_json(parser)


def list_workers(options: argparse.Namespace) -> int:
    from shunter.cli.overview import print_listing, worker_table

    return print_listing(options, lambda status: status.workers, worker_table)


def stop(options: argparse.Namespace) -> int:
    from shunter.scheduler.operations import workers

    settings = load_settings(options).for_team(None)
    order = partial(getattr(workers, options.order), settings, options.team, _names(options))
    if not options.wait:
        return _report(options, order())
    with workers.departures(settings, options.team) as wait_for:
        status = _report(options, replies := order())
        for silent in wait_for([reply.worker for reply in replies if reply.ok]):
            say(f"{silent} died or was cut off before it had finished. Its tasks go back to their queues.")
            status = 1
    return status


def change_queues(options: argparse.Namespace) -> int:
    from shunter.scheduler.operations import workers

    settings = load_settings(options).for_team(None)
    return _report(options, getattr(workers, options.order)(settings, options.team, _names(options), options.queue))


def _names(options: argparse.Namespace) -> list[str]:
    if bool(options.names) == options.all:
        raise ShunterError("expected either workers' names or --all. See `shunter workers list`.")
    return options.names or ["*"]


def _report(options: argparse.Namespace, replies: list[Reply]) -> int:
    from shunter.cli.overview import print_json

    if options.json:
        print_json(replies)
    else:
        for reply in replies:
            say(f"{reply.worker}: {reply.message}")
    return 0 if all(reply.ok for reply in replies) else 1
