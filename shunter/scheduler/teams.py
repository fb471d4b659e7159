"""The teams in the metadata database."""

import json
import time
from collections.abc import Collection, Iterator

import sqlalchemy as sql

from shunter.broker_config.options import core, dags
from shunter.broker_config.settings import Settings
from shunter.broker_config.team_names import check_team_name
from shunter.executor.routing import read_line
from shunter.scheduler import api_tables, states
from shunter.scheduler.database import Database
from shunter.scheduler.tables import runs, teams
from shunter.sdk.errors import ShunterError, quote, suggest

_RUNS_NAMED = 5


def list_teams(database: Database) -> list[str]:
    with database.read() as connection:
        return sorted(connection.scalars(sql.select(teams.c.name)))


def create_teams(database: Database, names: Collection[str]) -> list[str]:
    """Returns those that are new."""
    for name in names:
        check_team_name(name, new=True)
    return [name for name in names if _insert(database, name)]


def _insert(database: Database, name: str) -> bool:
    try:
        with database.write() as connection:
            connection.execute(teams.insert().values(name=name, created_at=time.time()))
    except sql.exc.IntegrityError:
        return False
    return True


def delete_team(database: Database, settings: Settings, name: str) -> None:
    """Refused while anything needs the team. Its finished runs stay."""
    if name not in (known := list_teams(database)):
        raise ShunterError(f"there is no team {quote(name)}.{suggest(name, known)} See: shunter teams list")
    uses = list(_uses_in_settings(settings, name))
    with database.write() as connection:
        connection.execute(teams.delete().where(teams.c.name == name))
        uses += [*_uses_in_runs(connection, name), *_uses_in_vault(connection, name), *_uses_in_users(connection, name)]
        if uses:
            raise ShunterError(f"the team {name!r} is in use, and was not deleted. {' '.join(uses)}")


def _uses_in_settings(settings: Settings, name: str) -> Iterator[str]:
    from shunter.bundles.config import load_bundles  # Every run imports this module, and few need bundles.

    if any(entry.team == name for entry in read_line(settings)):
        yield f"Remove its block from {core.EXECUTOR} in {settings.find(core.EXECUTOR).source}."
    for bundle_name, bundle in load_bundles(settings).items():
        if bundle.team == name:
            yield f"Remove its bundle {quote(bundle_name)} from {dags.BUNDLES} in {settings.find(dags.BUNDLES).source}."


def _uses_in_runs(connection: sql.Connection, name: str) -> Iterator[str]:
    # A run whose loader died never became visible, so it cannot be cancelled.
    loading = (runs.c.state == states.LOADING) & (runs.c.lease_until > time.time())
    going = runs.c.state.in_((states.QUEUED, states.RUNNING))
    unfinished = sql.select(runs.c.id).where(runs.c.team == name, going | loading)
    if found := [str(run) for run in connection.scalars(unfinished.order_by(runs.c.id).limit(_RUNS_NAMED + 1))]:
        listed = ", ".join(found[:_RUNS_NAMED]) + (" and more" if len(found) > _RUNS_NAMED else "")
        yield f"It has unfinished runs ({listed}): let each end, or end it with `shunter cancel RUN`."


def _uses_in_vault(connection: sql.Connection, name: str) -> Iterator[str]:
    """A later team of the same name would inherit these secrets."""
    for plural, table in (("variables", api_tables.variables), ("connections", api_tables.connections)):
        if connection.scalar(sql.select(table.c.name).where(table.c.team == name).limit(1)):
            yield f"Delete its {plural}: see `shunter {plural} list --team {name}`."


def _uses_in_users(connection: sql.Connection, name: str) -> Iterator[str]:
    """They would be let into a later team of the same name."""
    if any(name in json.loads(each) for each in connection.scalars(sql.select(api_tables.users.c.teams))):
        yield "Give its users other teams, or delete them: see `shunter users list`."
