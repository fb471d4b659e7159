"""shunter status"""

import argparse
import sys
import time

from shunter.cli.arguments import Commands, add_command, add_json, add_team, load_settings, positive

_WATCH_INTERVAL = 1.0


def register(commands: Commands) -> None:
    parser = add_command(commands, "status", status, "show queues, workers, recent runs and what needs attention")
    parser.add_argument("-w", "--watch", action="store_true", help="look again every second, until Ctrl-C")
    parser.add_argument("--runs", type=positive, default=10, metavar="N", help="how many recent runs (default: 10)")
    add_team(parser, "only this team (default: all)")
    add_json(parser, "print a JSON object; with --watch, one a line")


def status(options: argparse.Namespace) -> int:
    from contextlib import closing

    from rich.live import Live

    from shunter.cli.overview import console, overview, print_json, show
    from shunter.scheduler.operations.watcher import Watcher

    with closing(Watcher(load_settings(options))) as watcher:
        if options.watch and not options.json and sys.stdout.isatty():
            with Live(overview(watcher.look(options.runs)), console=console(), auto_refresh=False) as live:
                while True:
                    live.refresh()
                    time.sleep(_WATCH_INTERVAL)
                    live.update(overview(watcher.look(options.runs)))
        while True:
            found = watcher.look(options.runs)
            print_json(found) if options.json else show(overview(found))
            if not options.watch:
                return 0 if found.complete else 1
            print(end="" if options.json else "\n", flush=True)
            time.sleep(_WATCH_INTERVAL)
