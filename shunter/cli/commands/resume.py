"""shunter resume"""

import argparse
import time
from typing import TYPE_CHECKING

from shunter.cli.arguments import Commands, add_command, add_json, load_settings
from shunter.cli.terminal import say

if TYPE_CHECKING:
    from shunter.scheduler.database import Database
    from shunter.scheduler.ownership import Lease


def register(commands: Commands) -> None:
    parser = add_command(commands, "resume", resume, "carry on with a run that crashed or was interrupted")
    parser.add_argument("run", metavar="RUN", help="its number, or last")
    parser.add_argument("--failed", action="store_true", help="also run again the tasks that did not succeed")
    add_json(parser, "print a JSON object for each task as it ends")


def resume(options: argparse.Namespace) -> int:
    from contextlib import closing

    from shunter.cli.foreground import Foreground
    from shunter.scheduler.installation import Installation
    from shunter.scheduler.runs import destinations, find_run, reopen

    with closing(Installation(load_settings(options))) as installation:
        database, executors = installation.database, installation.executors
        run = find_run(database, options.run)
        executors.check(destinations(database, executors, run, options.failed))
        lease = _take_over(database, run)
        reopen(database, lease, options.failed)
        return Foreground(installation, lease, options.json).drive()


def _take_over(database: Database, run: int) -> Lease:
    """An owner on another host may have died a moment ago. Only its lease can tell."""
    from shunter.scheduler.ownership import Owned, take_over

    first_seen = None
    while True:
        try:
            return take_over(database, run)
        except Owned as owned:
            if first_seen not in (None, owned.lease_until):
                raise
            if first_seen is None:
                say(f"{owned} Waiting to see whether it is still alive.")
            first_seen = owned.lease_until
        time.sleep(0.25)
