"""The teams in the metadata database."""

import sqlalchemy as sql

from shunter.scheduler.database import Database
from shunter.scheduler.tables import teams


def list_teams(database: Database) -> list[str]:
    with database.read() as connection:
        return list(connection.scalars(sql.select(teams.c.name).order_by(teams.c.name)))
