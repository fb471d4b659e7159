"""Users: their roles, teams and passwords."""

import json
import os
import secrets
import tempfile
import threading
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sql
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from shunter.api.errors import Conflict
from shunter.scheduler.api_tables import users
from shunter.scheduler.database import Database, Record
from shunter.scheduler.teams import list_teams
from shunter.sdk.errors import NotFound, ShunterError, quote, suggest
from shunter.sdk.task import check_name

Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = ("viewer", "operator", "admin")
FIRST_USER = "admin"
MIN_PASSWORD, MAX_PASSWORD = 8, 1024
# 19 MiB for each hash, and two at once, so that a burst of sign-ins cannot use up a small host's memory.
_hasher = PasswordHasher(time_cost=2, memory_cost=19456, parallelism=1)
_hashing = threading.Semaphore(2)


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    #: None: every team, and what belongs to no team.
    teams: tuple[str, ...] | None
    stamp: str = field(repr=False)

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def sees(self, team: str | None) -> bool:
        return self.teams is None or team in self.teams

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "role": self.role, "teams": list(self.teams or ())}


def new_password() -> str:
    return secrets.token_hex(12)


def find_user(database: Database, name: str) -> User | None:
    return _user(row) if (row := _row(database, name)) else None


def list_users(database: Database, after: str = "", limit: int | None = None) -> list[User]:
    with database.read() as connection:
        rows = connection.execute(users.select().where(users.c.name > after).order_by(users.c.name).limit(limit))
        return [_user(row) for row in rows]


def check_password(database: Database, name: str, password: str) -> User | None:
    """It takes as long for a name that does not exist."""
    row = _row(database, name) if name.isprintable() else None
    try:
        with _hashing:
            _hasher.verify(row.password_hash if row else _decoy(), _canonical(password))
    except VerificationError:
        return None
    return _user(row) if row else None


def create_user(database: Database, name: str, password: str, role: Role, teams: Sequence[str] = ()) -> User:
    check_key(name, "a user's name")
    row = {"name": name, "role": role, "created_at": time.time(), **_limited_to(database, teams), **_secured(password)}
    try:
        with database.write() as connection:
            connection.execute(users.insert().values(row))
    except sql.exc.IntegrityError:
        raise Conflict(f"there is already a user {quote(name)}. Update it, or choose another name.") from None
    return User(name, role, tuple(json.loads(str(row["teams"]))) or None, str(row["stamp"]))


def create_first_user(database: Database, password_file: Path) -> bool:
    """Returns whether it was made, which is only when there is no user at all."""
    if list_users(database, limit=1):
        return False
    password = new_password()
    # Written before the user exists, and named after: another server may be making that user just now.
    with tempfile.NamedTemporaryFile("w", dir=password_file.parent, delete=False) as draft:
        print(password, file=draft)
    try:
        create_user(database, FIRST_USER, password, "admin")
        os.replace(draft.name, password_file)
    except Conflict:
        return False
    finally:
        Path(draft.name).unlink(missing_ok=True)
    return True


def update_user(
    database: Database,
    name: str,
    password: str | None = None,
    role: Role | None = None,
    teams: Sequence[str] | None = None,
) -> User:
    """Changes what is given. A new password signs the user out everywhere."""
    changes = {} if password is None else _secured(password)
    changes |= {} if role is None else {"role": role}
    changes |= {} if teams is None else _limited_to(database, teams)
    if changes:
        _change(database, name, users.update().values(changes))
    if user := find_user(database, name):
        return user
    raise _no_such(name)


def sign_out(database: Database, name: str) -> None:
    _change(database, name, users.update().values(stamp=os.urandom(16).hex()))


def delete_user(database: Database, name: str) -> None:
    _change(database, name, users.delete())


def check_key(name: str, what: str) -> None:
    """For the name of something that has a URL."""
    check_name(name, what)
    if "/" in name or name != name.strip() or name in (".", ".."):
        raise ShunterError(f"{what} has no slash, no space at either end and more than dots, found {quote(name)}.")


def check_teams(database: Database, teams: Sequence[str]) -> None:
    known = list_teams(database) if teams else []
    for team in teams:
        if team not in known:
            hint = suggest(team, known) or " Create it with `shunter teams create`."
            raise NotFound(f"there is no team {quote(team)}.{hint}")


def _change(database: Database, name: str, statement: sql.Update | sql.Delete) -> None:
    check_name(name, "a user's name")
    with database.write() as connection:
        if not connection.execute(statement.where(users.c.name == name)).rowcount:
            raise _no_such(name)


def _no_such(name: str) -> NotFound:
    return NotFound(f"there is no user {quote(name)}. See `shunter users list`.")


def _row(database: Database, name: str) -> Record | None:
    with database.read() as connection:
        return connection.execute(users.select().where(users.c.name == name)).first()


def _user(row: Record) -> User:
    return User(row.name, row.role, tuple(json.loads(row.teams)) or None, row.stamp)


def _limited_to(database: Database, teams: Sequence[str]) -> dict[str, str]:
    check_teams(database, teams)
    return {"teams": json.dumps(sorted(set(teams)))}


def _secured(password: str) -> dict[str, str]:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise ShunterError(f"a password must have {MIN_PASSWORD} to {MAX_PASSWORD} characters, found {len(password)}.")
    return {"password_hash": _hasher.hash(_canonical(password)), "stamp": os.urandom(16).hex()}


def _canonical(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")


@cache
def _decoy() -> str:
    return _hasher.hash(new_password())
