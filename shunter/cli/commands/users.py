"""shunter users"""

import argparse

from shunter.cli.api_extra import opened, print_listing, read_secret
from shunter.cli.arguments import Commands, add_command, add_json
from shunter.cli.terminal import say
from shunter.sdk.errors import ShunterError

_ROLES = ("viewer", "operator", "admin")


def register(commands: Commands) -> None:
    group = commands.add_parser("users", help="manage who may sign in", description="Manage the API server's users.")
    actions = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    creating = add_command(actions, "create", create, "add a user, and print a new password")
    updating = add_command(actions, "update", update, "change a user's role, teams or password")
    for parser in (creating, updating):
        parser.add_argument("name", metavar="NAME")
        parser.add_argument("-r", "--role", choices=_ROLES, required=parser is creating)
        teams, password = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
        teams.add_argument(
            "-t", "--team", dest="teams", action="append", metavar="TEAM", help="limit to it; repeatable"
        )
        password.add_argument("--password-stdin", action="store_true", help="read the password from standard input")
    teams.add_argument("--all-teams", dest="teams", action="store_const", const=[], help="lift the limit to teams")
    password.add_argument("--new-password", action="store_true", help="make a new password, and print it")
    add_json(add_command(actions, "list", show, "list the users"))
    add_command(actions, "delete", delete, "delete a user").add_argument("name", metavar="NAME")


def create(options: argparse.Namespace) -> None:
    with opened(options) as (_, database):
        from shunter.api import users

        password = read_secret("Password") if options.password_stdin else users.new_password()
        users.create_user(database, options.name, password, options.role, options.teams or ())
    say(f"created the user {options.name!r}{'' if options.password_stdin else ', with this password:'}")
    if not options.password_stdin:
        print(password)


def update(options: argparse.Namespace) -> None:
    if not (options.role or options.teams is not None or options.password_stdin or options.new_password):
        raise ShunterError("expected something to change, found nothing. See `shunter users update --help`.")
    with opened(options) as (_, database):
        from shunter.api import users

        made = users.new_password() if options.new_password else None
        password = read_secret("Password") if options.password_stdin else made
        users.update_user(database, options.name, password, options.role, options.teams)
    say(f"updated the user {options.name!r}{', with this password:' if made else ''}")
    if made:
        print(made)


def show(options: argparse.Namespace) -> None:
    with opened(options) as (_, database):
        from shunter.api import users

        found = [user.describe() for user in users.list_users(database)]
    rows = [(user["name"], user["role"], ", ".join(user["teams"]) or "all") for user in found]
    print_listing(options, found, ("USER", "ROLE", "TEAMS"), rows, "users")


def delete(options: argparse.Namespace) -> None:
    with opened(options) as (_, database):
        from shunter.api import users

        users.delete_user(database, options.name)
    say(f"deleted the user {options.name!r}")
