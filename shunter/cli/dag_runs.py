"""Trigger a Dag from the command line, and follow the run that a scheduler drives."""

import time
from typing import Any

from shunter.cli.foreground import describe_counts, describe_failures
from shunter.cli.printer import Printer
from shunter.cli.terminal import say
from shunter.scheduler import states
from shunter.scheduler.dags.catalog import trigger_dag
from shunter.scheduler.dags.components import PROCESSOR, SCHEDULER, live_components
from shunter.scheduler.dags.following import Follower
from shunter.scheduler.database import Database
from shunter.sdk.errors import NotFound

_POLL = 0.03
_SLOWEST_POLL = 0.5
# A file that was saved a moment ago is parsed within this long.
_PARSE_PATIENCE = 4.0


def warn_if_absent(database: Database, component: str, consequence: str) -> bool:
    if absent := not live_components(database, component):
        say(f"warning: no {component} is running, so {consequence}. Start one: shunter {component}")
    return absent


def trigger_once_parsed(database: Database, dag_id: str, params: dict[str, Any]) -> int:
    deadline = time.monotonic() + _PARSE_PATIENCE
    while True:
        try:
            run = trigger_dag(database, dag_id, params)
            break
        except NotFound:
            if warn_if_absent(database, PROCESSOR, "new Dag files go unseen") or time.monotonic() > deadline:
                raise
        time.sleep(0.1)
    say(f"run {run} of {dag_id} is queued.")
    warn_if_absent(database, SCHEDULER, "it cannot start yet")
    return run


def follow(database: Database, run_id: int, as_json: bool) -> int:
    """Returns the exit status."""
    printer, follower, began = Printer(database, as_json), Follower(database, run_id), time.monotonic()
    run, last_news = follower.run, began
    try:
        while True:
            cpu_time = time.process_time()
            for finished in follower.news():
                printer.print(finished)
                last_news = time.monotonic()
            if run.state in states.FINAL:
                break
            # Looking at a large run takes a while, and must not crowd out the scheduler.
            quiet_for, cost = time.monotonic() - last_news, time.process_time() - cpu_time
            time.sleep(max(_POLL, min(_SLOWEST_POLL, max(quiet_for / 20, 4 * cost))))
    except KeyboardInterrupt:
        say(f"run {run_id} goes on. To stop it: shunter cancel {run_id}")
        raise
    for line in describe_failures(database, run_id, run.finished[states.FAILED]):
        say(line)
    say(f"run {run_id}: {describe_counts(run)} in {time.monotonic() - began:.1f} s")
    if printer.problem:
        say(f"error: {printer.problem} What was printed is incomplete; see: shunter logs {run_id}")
    if run.state != states.SUCCESS:
        say(f"To run again those that did not succeed: shunter resume {run_id} --failed")
    return 2 if printer.problem else 0 if run.state == states.SUCCESS else 1
