"""shunter config"""

import argparse
import json
from contextlib import closing
from typing import TYPE_CHECKING, Any

from shunter.cli.arguments import Commands, add_command, add_json, add_team
from shunter.cli.terminal import plain, say
from shunter.sdk.errors import ShunterError, quote, suggest

if TYPE_CHECKING:
    from shunter.broker_config.option import Option
    from shunter.broker_config.settings import Settings

_WIDEST = 64


def register(commands: Commands) -> None:
    group = commands.add_parser("config", help="show and check the settings", description="Show and check settings.")
    actions = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser = add_command(actions, "get-value", get_value, "print one setting as it is, even a secret")
    parser.add_argument("section", metavar="SECTION")
    parser.add_argument("key", metavar="KEY")
    add_team(parser, "as this team sees it")
    parser = add_command(actions, "list", show, "print each setting and where it came from, with secrets masked")
    parser.add_argument("--changed", action="store_true", help="leave out the defaults")
    add_team(parser, "as this team sees them")
    add_json(parser)
    add_json(add_command(actions, "check", check, "check the settings, and reach every team's servers"))


def get_value(options: argparse.Namespace) -> None:
    settings = _load_scope(options)
    section, key = options.section.lower(), options.key
    known = {(option.section, option.key): option for option in settings.options()}
    if option := known.get((section, key)) or known.get((section, key.lower())):
        found = settings.find(option)
        settings.parse(option, found)
    elif other := settings.lookup(section, key.lower()):
        found = other
    else:
        hint = suggest(f"{section} {key}", map(" ".join, known))
        raise ShunterError(f"there is no setting {quote(f'{section} {key}')}.{hint} See: shunter config list")
    print(found.value)


def show(options: argparse.Namespace) -> None:
    from shunter.broker_config.settings import DEFAULT

    settings = _load_scope(options)
    rows = [_describe(settings, option) for option in settings.options()]
    rows = [row for row in rows if not options.changed or row["source"] != DEFAULT]
    if options.json:
        return print(json.dumps(rows))
    lines = [f"{row['key']} = {' '.join(row['value'].split())}" for row in rows]
    width = max((len(line) for line in lines if len(line) <= _WIDEST), default=0)
    section = None
    for row, line in zip(rows, lines, strict=True):
        if row["section"] != section:
            print(f"\n[{row['section']}]" if section else f"[{row['section']}]")
            section = row["section"]
        note = f"error: {row['problem']}" if row["problem"] else row["source"]
        print(plain(f"{line:{width}}  # {note}"))
    return None


def check(options: argparse.Namespace) -> int:
    from dataclasses import asdict

    from shunter.broker_config.settings import Settings
    from shunter.scheduler.checkup import check_installation

    findings = check_installation(Settings.load(options.config))
    if options.json:
        print(json.dumps([asdict(finding) for finding in findings]))
    else:
        for finding in findings:
            print(plain(f"{finding.level:11} {f'{finding.team}: ' if finding.team else ''}{finding.message}"))
    levels = {finding.level for finding in findings}
    return 2 if "error" in levels else 1 if "unreachable" in levels else 0


def _load_scope(options: argparse.Namespace) -> Settings:
    """Not validated: these commands are how a wrong value is found."""
    from shunter.broker_config.settings import Settings

    settings = Settings.load(options.config).for_team(options.team)
    # A team with settings is taken on trust, so that this works on a worker's host, which has no database.
    if settings.team and settings.team not in (configured := settings.configured_teams()):
        from shunter.executor.routing import require_team
        from shunter.scheduler.database import Database
        from shunter.scheduler.teams import list_teams

        with closing(Database(settings)) as database:
            require_team(settings.team, {*configured, *list_teams(database)})
    for skipped in settings.skipped():
        say(f"warning: {skipped}")
    return settings


def _describe(settings: Settings, option: Option[Any]) -> dict[str, Any]:
    from shunter.broker_config.settings import shown

    row: dict[str, Any] = {"section": option.section, "key": option.key, "value": "", "source": None, "problem": None}
    try:
        found = settings.find(option)
        row |= {"value": shown(option, found), "source": found.source}
        settings.parse(option, found)
    except ShunterError as error:
        row["problem"] = str(error)
    return row
