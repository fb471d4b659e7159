"""A run has one owner at a time. Its lease is fenced: each change of hands voids what the former owner tries."""

import json
import os
import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import sqlalchemy as sql

from shunter.scheduler import states
from shunter.scheduler.bulk import Bulk
from shunter.scheduler.database import Database
from shunter.scheduler.tables import runs
from shunter.sdk.errors import ShunterError
from shunter.worker import system

LEASE_SECONDS = 15.0
_STILL_OURS = (runs.c.id == sql.bindparam("run")) & (runs.c.fence == sql.bindparam("our_fence"))


@dataclass(frozen=True, slots=True)
class Lease:
    run: int
    fence: int
    token: str
    team: str | None
    secret: str = field(repr=False)
    dag_id: str | None = None


class Owned(ShunterError):
    """Another process drives the run."""

    def __init__(self, message: str, lease_until: float) -> None:
        super().__init__(message)
        self.lease_until = lease_until


def create_run(database: Database, name: str, team: str | None, state: str = states.RUNNING) -> Lease:
    token, secret = os.urandom(8).hex(), os.urandom(16).hex()
    row = {"token": token, "name": name, "team": team, "state": state, "created_at": time.time(), "cancel_requests": 0}
    with database.write() as connection:
        inserted = connection.execute(runs.insert().values(**row, secret=secret, fence=1, **_held_by_us(database)))
    assert inserted.inserted_primary_key is not None
    return Lease(inserted.inserted_primary_key[0], 1, token, team, secret)


def take_over(database: Database, run: int) -> Lease:
    """Raises Owned while the owner may be alive. One that is seen to be dead is not waited for."""
    while True:
        with database.write() as connection:
            row = connection.execute(sql.select(runs, database.now.label("now")).where(runs.c.id == run)).one()
            if row.owner and row.lease_until > row.now and not is_dead(row.owner):
                raise Owned(f"run {run} is being driven by {describe_owner(row.owner)}.", row.lease_until)
            unchanged = (runs.c.id == run) & (runs.c.fence == row.fence)
            taken = runs.update().where(unchanged).values(fence=row.fence + 1, **_held_by_us(database))
            if connection.execute(taken).rowcount:
                return Lease(run, row.fence + 1, row.token, row.team, row.secret, row.dag_id)


def _held_by_us(database: Database) -> dict[str, object]:
    return {"owner": this_process(), "lease_until": database.now + LEASE_SECONDS}


def this_process() -> str:
    return json.dumps({"host": socket.gethostname(), "pid": os.getpid(), "pid_space": system.pid_space()})


def describe_owner(owner: str) -> str:
    return "process {pid} on {host}".format_map(json.loads(owner))


def is_dead(owner: str) -> bool:
    process = json.loads(owner)
    return bool(process["pid_space"] == system.pid_space() and not system.is_alive(process["pid"]))


class Renewal:
    """Renewing also locks the run's row, so a transaction that begins with it is safe from a takeover."""

    def __init__(self, database: Database) -> None:
        renewed = database.now + sql.literal_column(str(LEASE_SECONDS))
        statement = runs.update().where(_STILL_OURS & runs.c.owner.is_not(None)).values(lease_until=renewed)
        self._renew = Bulk(statement, "run", "our_fence")

    def __call__(self, connection: sql.Connection, lease: Lease) -> bool:
        return self._renew(connection, [(lease.run, lease.fence)]) > 0


def let_go(connection: sql.Connection, leases: Iterable[Lease], state: str | None = None) -> None:
    """With a state, the runs have ended."""
    ending = {"state": state, "ended_at": time.time()} if state else {}
    for lease in leases:
        connection.execute(
            runs.update().where(_STILL_OURS).values(owner=None, **ending), {"run": lease.run, "our_fence": lease.fence}
        )
