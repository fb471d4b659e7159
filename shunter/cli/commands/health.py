"""shunter health"""

import argparse
import json
import time
from typing import Any

from shunter.cli.arguments import Commands, add_command, add_json, add_team
from shunter.cli.terminal import plain

#: A worker's loop turns at least once a second, and no call to its broker takes more than a few.
_STUCK_AFTER = 15.0


def register(commands: Commands) -> None:
    parser = add_command(commands, "health", health, "exit with 1 unless this host's workers can take tasks")
    parser.add_argument(
        "--live", action="store_true", help="fail only if one is dead or stuck, as a liveness probe must"
    )
    add_team(parser, "only this team's (default: all)")
    add_json(parser)


def health(options: argparse.Namespace) -> int:
    """It reads what each worker writes at every heartbeat, and so needs no connection of its own."""
    from shunter.broker_config.settings import Settings
    from shunter.worker.presence import local_workers

    settings = Settings.load(options.config)
    rows = [
        {"name": worker["name"], "team": worker["team"], "problem": _problem(worker, options.live)}
        for worker in local_workers(settings)
        if options.team in (None, worker["team"])
    ]
    healthy = bool(rows) and not any(row["problem"] for row in rows)
    if options.json:
        print(json.dumps({"healthy": healthy, "workers": rows}))
    elif not rows:
        whose = f" of the team {options.team!r}" if options.team else ""
        print(plain(f"no worker{whose} runs here with its home in {settings.home}."))
    else:
        print(plain("\n".join(f"{row['name']}: {row['problem'] or 'ok'}" for row in rows)))
    return 0 if healthy else 1


def _problem(worker: dict[str, Any], live: bool) -> str | None:
    if (age := time.time() - worker["at"]) > _STUCK_AFTER:
        return f"stuck: its loop last turned {age:.0f} s ago."
    return None if live or not worker["problem"] else f"cannot take tasks: {worker['problem']}"
