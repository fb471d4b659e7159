"""shunter queues"""

import argparse
import sys
import time

from shunter.cli.arguments import Commands, add_command, add_json, add_team, load_settings
from shunter.cli.terminal import say
from shunter.sdk.errors import ShunterError, quote


def register(commands: Commands) -> None:
    summary = "list, pause, resume or purge queues"
    actions = commands.add_parser("queues", help=summary).add_subparsers(metavar="ACTION", required=True)
    parser = add_command(actions, "list", list_queues, "show what waits and runs on each queue")
    add_team(parser, "only this team's (default: all)")
    add_json(parser)
    for name, handler, summary in (
        ("pause", set_paused, "start no more tasks from a queue; those that run go on"),
        ("resume", set_paused, "start tasks from a paused queue again"),
        ("purge", purge, "cancel every task that waits on a queue; those that run go on"),
    ):
        parser = add_command(actions, name, handler, summary)
        parser.set_defaults(paused=name == "pause")
        parser.add_argument("queue", metavar="QUEUE")
        add_team(parser, "this team's queue, and not the global one")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser = add_command(actions, "set-aside", set_aside, "list the messages that workers could not run, and why")
    add_team(parser)
    add_json(parser)
    parser.add_argument("--messages", action="store_true", help="print JSON with each message, which may hold secrets")


def list_queues(options: argparse.Namespace) -> int:
    from shunter.cli.overview import print_listing, queue_table

    return print_listing(options, lambda status: status.queues, queue_table)


def set_paused(options: argparse.Namespace) -> None:
    from shunter.scheduler.operations import queues

    changed = queues.set_paused(load_settings(options).for_team(None), options.team, options.queue, options.paused)
    if options.paused:
        say(f"the queue {options.queue!r} {'is' if changed else 'was already'} paused. Tasks that run go on.")
    else:
        say(f"the queue {options.queue!r} {'is resumed' if changed else 'was not paused'}.")


def purge(options: argparse.Namespace) -> int:
    import signal
    from contextlib import closing

    from shunter.scheduler.installation import Installation
    from shunter.scheduler.operations import queues
    from shunter.scheduler.operations.wording import counted

    if not options.yes:
        _confirm(f"cancel every task that waits on the queue {quote(options.queue)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the queue is not left paused.
    with closing(Installation(load_settings(options))) as installation:
        done = queues.purge(installation, options.team, options.queue)
    for notice in done.notices:
        say(notice)
    say(f"purged {counted(done.messages + done.backlog, 'task')} from the queue {done.queue!r}.")
    if done.unrecorded:
        say(f"the end of {counted(done.unrecorded, 'task')} is not recorded yet. See: shunter status")
    return 1 if done.unrecorded else 0


def _confirm(action: str) -> None:
    if not sys.stdin.isatty():
        raise ShunterError(f"this would {action}. Add --yes to go ahead.")
    say(f"This will {action}. Go ahead? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise ShunterError("nothing was purged.")


def set_aside(options: argparse.Namespace) -> None:
    from shunter.cli.overview import print_json, show, table
    from shunter.scheduler.operations import queues
    from shunter.scheduler.operations.wording import span

    found = queues.set_aside(load_settings(options), options.team, options.messages)
    if options.json or options.messages:
        print_json(found)
    else:
        rows = [((span(time.time() - each.at), each.queue, each.id, each.bytes, each.reason), False) for each in found]
        show(table(("AGE", "QUEUE", "ID", "BYTES", "REASON"), rows, "No message is set aside."))
