"""shunter variables, shunter connections and shunter rotate-fernet-key"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shunter.cli.api_extra import opened, print_listing, read_secret
from shunter.cli.arguments import Commands, Handler, add_command, add_json, add_team
from shunter.cli.terminal import plain, say
from shunter.sdk.errors import ShunterError

_COLUMNS = {"variable": ("value",), "connection": ("conn_type", "host", "port", "schema", "login")}
_SHOWN = 60


def register(commands: Commands) -> None:
    variables, connections = _add_group(commands, "variable"), _add_group(commands, "connection")
    parser = _add_named(variables, "set", set_variable, "store a variable")
    parser.add_argument("value", nargs="?", metavar="VALUE", help="default: read it from standard input")
    parser.add_argument(
        "--secret",
        action=argparse.BooleanOptionalAction,
        help="hide it in listings and mask it in logs (default: as it was, or whether its name sounds secret)",
    )
    parser = _add_named(variables, "get", get_variable, "print a variable's value")
    parser.add_argument("--reveal", action="store_true", help="even if it is secret")
    parser = _add_named(connections, "set", set_connection, "store a connection")
    parser.add_argument(
        "uri",
        nargs="?",
        metavar="URI",
        help="TYPE://LOGIN:PASSWORD@HOST:PORT/SCHEMA?KEY=VALUE (default: standard input)",
    )
    add_command(commands, "rotate-fernet-key", rotate, "encrypt variables and connections anew, with the first key")


def _add_group(commands: Commands, noun: str) -> Commands:
    group = commands.add_parser(f"{noun}s", help=f"store {noun}s for tasks", description=f"Store {noun}s for tasks.")
    group.set_defaults(noun=noun)
    actions: Commands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser = add_command(actions, "list", show, f"list the {noun}s, without their secrets")
    add_team(parser, "only this team's (default: all)")
    add_json(parser)
    _add_named(actions, "delete", delete, f"delete a {noun}")
    return actions


def _add_named(actions: Commands, name: str, handler: Handler, summary: str) -> argparse.ArgumentParser:
    parser = add_command(actions, name, handler, summary)
    parser.add_argument("name", metavar="NAME")
    add_team(parser, "this team's (default: the global one)")
    return parser


@contextmanager
def _shelf(options: argparse.Namespace) -> Iterator[Any]:
    with opened(options) as (settings, database):
        from shunter.api.users import check_teams
        from shunter.api.vault import Connections, Variables

        check_teams(database, [] if options.team is None else [options.team])
        yield (Variables if options.noun == "variable" else Connections)(settings, database)


def set_variable(options: argparse.Namespace) -> None:
    with _shelf(options) as variables:
        value = read_secret("Value") if options.value is None else options.value
        if options.value is None and not value:
            raise ShunterError("expected a value on standard input, found none. To store an empty one, give ''.")
        entry = variables.set(options.team, options.name, value, options.secret)
    say(f"stored the {'secret ' * entry.content['secret']}variable {options.name!r}")


def get_variable(options: argparse.Namespace) -> None:
    with _shelf(options) as variables:
        content = variables.get(options.team, options.name).content
    if content["secret"] and not options.reveal:
        raise ShunterError(f"the variable {options.name!r} is secret. To print it anyway, add --reveal.")
    print(plain(content["value"]) if sys.stdout.isatty() else content["value"])


def set_connection(options: argparse.Namespace) -> None:
    with _shelf(options) as connections:
        from shunter.api.vault import parse_connection

        connections.set(options.team, options.name, parse_connection(options.uri or read_secret("URI")))
    say(f"stored the connection {options.name!r}")


def show(options: argparse.Namespace) -> None:
    with _shelf(options) as shelf:
        found = [shelf.describe(entry) for entry in shelf.page([options.team] if options.team else None)]
    columns = ("name", "team", *_COLUMNS[options.noun])
    rows = [[_cell(entry, column) for column in columns] for entry in found]
    print_listing(
        options, found, [column.upper().removeprefix("CONN_") for column in columns], rows, f"{options.noun}s"
    )


def _cell(entry: dict[str, Any], column: str) -> str | None:
    if column != "value":
        return None if entry[column] is None else str(entry[column])
    return "***" if entry["secret"] else entry["value"][:_SHOWN] + "..." * (len(entry["value"]) > _SHOWN)


def delete(options: argparse.Namespace) -> None:
    with _shelf(options) as shelf:
        shelf.delete(options.team, options.name)
    say(f"deleted the {options.noun} {options.name!r}")


def rotate(options: argparse.Namespace) -> None:
    with opened(options) as (settings, database):
        from shunter.api.vault import Connections, Variables
        from shunter.scheduler.operations.wording import counted

        done = [counted(kind(settings, database).rotate(), kind.noun) for kind in (Variables, Connections)]
    say(f"encrypted {' and '.join(done)} with the first key. The other keys can go.")
