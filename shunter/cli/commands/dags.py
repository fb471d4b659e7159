"""shunter dags"""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from shunter.cli.arguments import Commands, add_command, add_json, add_team, load_settings
from shunter.cli.terminal import say
from shunter.sdk.errors import ShunterError, quote

if TYPE_CHECKING:
    from shunter.scheduler.dags.catalog import Teams
    from shunter.scheduler.database import Database


def register(commands: Commands) -> None:
    summary = "list, trigger and pause Dags, and answer their questions"
    actions = commands.add_parser("dags", help=summary).add_subparsers(metavar="ACTION", required=True)
    for name, handler, summary in (
        ("list", list_dags, "show each Dag with its schedule and its last run"),
        ("errors", errors, "show the files and bundles that could not be read"),
        ("questions", questions, "show the tasks that wait for a person's answer"),
    ):
        parser = add_command(actions, name, handler, summary)
        add_team(parser, "only this team's (default: all)")
        add_json(parser)
    parser = add_command(actions, "trigger", trigger, "have a scheduler run a Dag now")
    parser.add_argument("dag", metavar="DAG")
    parser.add_argument("-c", "--conf", metavar="JSON", default="{}", help="an object that overrides the Dag's params")
    parser.add_argument("--wait", action="store_true", help="follow the run to its end, as `shunter run` does")
    add_json(parser, "print JSON; with --wait, an object for each task as it ends")
    for name, summary in (("pause", "start no more scheduled runs of a Dag"), ("unpause", "follow its schedule again")):
        parser = add_command(actions, name, set_paused, summary)
        parser.set_defaults(paused=name == "pause")
        parser.add_argument("dag", metavar="DAG")
    parser = add_command(actions, "answer", answer, "answer the question of a task that is awaiting input")
    parser.add_argument("run", metavar="RUN", help="its number, or last")
    parser.add_argument("task", metavar="TASK")
    parser.add_argument("text", metavar="ANSWER")


@contextmanager
def _opened(options: argparse.Namespace) -> Iterator[tuple[Database, Teams]]:
    from shunter.executor.routing import require_team
    from shunter.scheduler.installation import Installation
    from shunter.scheduler.teams import list_teams

    with closing(Installation(load_settings(options))) as installation:
        if team := getattr(options, "team", None):
            require_team(team, list_teams(installation.database))
        yield installation.database, [team] if team else None


def list_dags(options: argparse.Namespace) -> None:
    from shunter.cli.dag_runs import warn_if_absent
    from shunter.cli.dag_views import dag_table, print_found
    from shunter.scheduler.dags import catalog, components

    with _opened(options) as (database, teams):
        print_found(catalog.list_dags(database, teams), dag_table, options.json)
        if found := catalog.list_errors(database, teams):
            say(f"warning: some Dags may be missing, because of {len(found):,} error(s). See: shunter dags errors")
        warn_if_absent(database, components.PROCESSOR, "changes to Dag files go unseen")


def errors(options: argparse.Namespace) -> int:
    from shunter.cli.dag_runs import warn_if_absent
    from shunter.cli.dag_views import error_lines, print_found
    from shunter.scheduler.dags import catalog, components

    with _opened(options) as (database, teams):
        print_found(found := catalog.list_errors(database, teams), error_lines, options.json)
        warn_if_absent(database, components.PROCESSOR, "changes to Dag files go unseen")
    return 1 if found else 0


def questions(options: argparse.Namespace) -> None:
    from shunter.cli.dag_views import print_found, question_table
    from shunter.scheduler.dags.waits import list_questions

    with _opened(options) as (database, teams):
        print_found(list_questions(database, teams), question_table, options.json)


def trigger(options: argparse.Namespace) -> int:
    from shunter.cli.dag_runs import follow, trigger_once_parsed

    params = _read_conf(options.conf)
    with _opened(options) as (database, _):
        run = trigger_once_parsed(database, options.dag, params)
        if options.wait:
            return follow(database, run, options.json)
    print(f'{{"run":{run}}}' if options.json else run)
    return 0


def _read_conf(text: str) -> dict[str, Any]:
    import msgspec

    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise ShunterError(f'expected a JSON object for --conf, such as {{"day": 3}}, found {quote(text)}.') from None


def set_paused(options: argparse.Namespace) -> None:
    from shunter.scheduler.dags import catalog

    with _opened(options) as (database, _):
        catalog.set_paused(database, options.dag, options.paused)
    say(f"the Dag {options.dag!r} is {'paused. Runs that exist go on' if options.paused else 'no longer paused'}.")


def answer(options: argparse.Namespace) -> None:
    import psutil

    from shunter.scheduler.dags import waits
    from shunter.scheduler.runs import find_run

    with _opened(options) as (database, _):
        run = find_run(database, options.run)
        waits.answer(database, run, options.task, options.text, by=psutil.Process().username())
    say(f"run {run}: task {options.task} has its answer.")
