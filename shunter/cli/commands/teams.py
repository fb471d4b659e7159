"""shunter teams"""

import argparse
import json
from contextlib import closing

from shunter.cli.arguments import Commands, add_command, add_json, load_settings
from shunter.cli.terminal import say


def register(commands: Commands) -> None:
    group = commands.add_parser("teams", help="create, list and delete teams", description="Manage the teams.")
    actions = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser = add_command(actions, "create", create, "add teams; one that exists is left as it is")
    parser.add_argument("names", nargs="+", metavar="NAME", help="lower-case letters, digits, _ and -")
    add_json(add_command(actions, "list", show, "print the teams' names"))
    add_command(actions, "delete", delete, "delete a team that is not in use").add_argument("name", metavar="NAME")


def create(options: argparse.Namespace) -> None:
    from shunter.broker_config.options import celery, core
    from shunter.broker_config.settings import variable_name
    from shunter.scheduler.database import Database
    from shunter.scheduler.teams import create_teams

    settings = load_settings(options)
    with closing(Database(settings)) as database:
        created = create_teams(database, options.names)
    for name in dict.fromkeys(options.names):
        say(f"created the team {name!r}" if name in created else f"the team {name!r} already exists")
        if "-" in name:
            variable = variable_name(name, celery.BROKER_URL.section, celery.BROKER_URL.key)
            say(f"note: a shell cannot export {variable}. Use a section such as [{name}=celery] in {settings.path}.")
    if not settings.get(core.MULTI_TEAM):
        say(f"note: teams are off. To use them, set {core.MULTI_TEAM} = True.")


def show(options: argparse.Namespace) -> None:
    from shunter.scheduler.database import Database
    from shunter.scheduler.teams import list_teams

    with closing(Database(load_settings(options))) as database:
        names = list_teams(database)
    if options.json:
        print(json.dumps([{"name": name} for name in names]))
    elif names:
        print("\n".join(names))
    else:
        say("there are no teams. To create one: shunter teams create NAME")


def delete(options: argparse.Namespace) -> None:
    from shunter.scheduler.database import Database
    from shunter.scheduler.teams import delete_team

    settings = load_settings(options)
    with closing(Database(settings)) as database:
        delete_team(database, settings, options.name)
    say(f"deleted the team {options.name!r}")
