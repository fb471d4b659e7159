"""Which schedulers, Dag processors and triggerers are running."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sql

from shunter.scheduler.database import Database, DatabaseError
from shunter.scheduler.ownership import LEASE_SECONDS, describe_owner, is_dead, this_process
from shunter.scheduler.tables import components

SCHEDULER, PROCESSOR, TRIGGERER = "scheduler", "dag-processor", "triggerer"


@dataclass(frozen=True, slots=True)
class Component:
    id: str
    kind: str
    #: Such as "process 12 on web1".
    process: str
    team: str | None
    #: None: all.
    queues: list[str] | None


def live_components(database: Database, kind: str | None = None) -> list[Component]:
    found = components.select().where(components.c.alive_until > database.now).order_by(components.c.kind)
    with database.read() as connection:
        rows = connection.execute(found.where(components.c.kind == kind) if kind else found).all()
    return [
        Component(row.id, row.kind, describe_owner(row.owner), row.team, row.queues and row.queues.split(","))
        for row in rows
        if not is_dead(row.owner)
    ]


class Presence:
    """This process's row."""

    def __init__(self, database: Database, kind: str, team: str | None = None, queues: Sequence[str] = ()) -> None:
        self.id = os.urandom(8).hex()
        self._database = database
        self._row = {
            "id": self.id,
            "kind": kind,
            "owner": this_process(),
            "team": team,
            "queues": ",".join(queues) or None,
        }
        self._due = 0.0
        with database.write() as connection:
            connection.execute(components.delete().where(components.c.alive_until < database.now))
        self.keep_up()

    def keep_up(self) -> bool:
        """Call every second or so. Returns whether it was time to renew."""
        if due := time.monotonic() >= self._due:
            with self._database.write() as connection:
                self.renew(connection)
        return due

    def renew(self, connection: sql.Connection) -> None:
        until = self._database.now + LEASE_SECONDS
        if not connection.execute(
            components.update().where(components.c.id == self.id).values(alive_until=until)
        ).rowcount:
            connection.execute(components.insert().values(**self._row, alive_until=until))
        self._due = time.monotonic() + LEASE_SECONDS / 3

    def close(self) -> None:
        with suppress(DatabaseError), self._database.write() as connection:
            connection.execute(components.delete().where(components.c.id == self.id))
