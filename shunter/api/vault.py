"""Variables and connections, each of a team or global, encrypted in the metadata database."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import sqlalchemy as sql
from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from shunter.api.errors import Conflict
from shunter.api.keys import load_key
from shunter.api.users import check_key, check_teams
from shunter.broker_config.options import api
from shunter.broker_config.settings import Settings
from shunter.scheduler import api_tables
from shunter.scheduler.database import Database, Record
from shunter.sdk.errors import NotFound, ShunterError, quote
from shunter.sdk.execution import Connection
from shunter.sdk.values import check_json

MAX_ENTRY_BYTES = 256 << 10
_SOUNDS_SECRET = re.compile(
    r"pass(w|phrase)|pwd|secret|token|credential|authorization|(pass|key(file)?s?)(?!(?-i:[a-z]))", re.I
)


@dataclass(frozen=True, repr=False)
class Entry:
    team: str | None
    name: str
    content: dict[str, Any]
    updated_at: float


class Shelf(ABC):
    """One table of entries."""

    table: sql.Table
    noun: str

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        try:
            self._cipher = MultiFernet([Fernet(key.strip()) for key in load_key(settings, api.FERNET_KEY).split(",")])
        except ValueError:
            raise ShunterError(
                f"{api.FERNET_KEY}: expected 32 bytes in base64, found something else. "
                "Make a key with `openssl rand -base64 32`."
            ) from None

    @staticmethod
    @abstractmethod
    def describe(entry: Entry) -> dict[str, Any]:
        """What a person may see of it."""

    @staticmethod
    @abstractmethod
    def secrets(entry: Entry) -> list[str]:
        """What to mask in the output of a task that has read it."""

    def get(self, team: str | None, name: str) -> Entry:
        if entry := self._first([team or ""], name):
            return entry
        raise self._no_such(team, name)

    def for_task(self, team: str | None, name: str) -> Entry | None:
        """The team's own, else the global one."""
        return self._first([team or "", ""], name)

    def page(
        self, teams: Sequence[str] | None, after: tuple[str, str] = ("", ""), limit: int | None = None
    ) -> list[Entry]:
        """Those of some teams, or all. `after` is a team and a name."""
        key = self.table.c.team, self.table.c.name
        found = self.table.select().where(sql.tuple_(*key) > after).order_by(*key).limit(limit)
        with self._database.read() as connection:
            rows = connection.execute(found if teams is None else found.where(self.table.c.team.in_(teams)))
            return [self._open(row) for row in rows]

    def delete(self, team: str | None, name: str) -> None:
        check_key(name, f"a {self.noun}'s name")
        with self._database.write() as connection:
            if not connection.execute(self.table.delete().filter_by(team=team or "", name=name)).rowcount:
                raise self._no_such(team, name)

    def rotate(self) -> int:
        """Encrypt every entry with the first key. Returns how many there are."""
        with self._database.read() as connection:
            rows = connection.execute(self.table.select()).all()
        for row in rows:
            self._open(row)
            # Unless it was stored anew meanwhile.
            unchanged = self.table.update().filter_by(team=row.team, name=row.name, updated_at=row.updated_at)
            with self._database.write() as connection:
                connection.execute(unchanged.values(encrypted=self._cipher.rotate(row.encrypted)))
        return len(rows)

    def _put(self, team: str | None, name: str, content: dict[str, Any]) -> Entry:
        check_key(name, f"a {self.noun}'s name")
        check_teams(self._database, [team] if team else [])
        try:
            check_json(content, "")
        except ShunterError:
            raise ShunterError(
                f"a {self.noun} must be valid Unicode and plain JSON. Encode raw bytes as base64."
            ) from None
        plain = json.dumps(content, ensure_ascii=False).encode()
        if len(plain) > MAX_ENTRY_BYTES:
            raise ShunterError(f"a {self.noun} may take {MAX_ENTRY_BYTES >> 10} KiB, found {len(plain):,} bytes.")
        self._check_same_key()
        entry = Entry(team or None, name, content, time.time())
        key = {"team": team or "", "name": name}
        upsert(
            self._database, self.table, key, {"encrypted": self._cipher.encrypt(plain), "updated_at": entry.updated_at}
        )
        return entry

    def _check_same_key(self) -> None:
        """A host that has made a key of its own must not store what the API server cannot read."""
        with self._database.read() as connection:
            for table in (api_tables.variables, api_tables.connections):
                for row in connection.execute(table.select().limit(1)):
                    self._open(row)

    def _first(self, teams: list[str], name: str) -> Entry | None:
        check_key(name, f"a {self.noun}'s name")
        found = self.table.select().where(self.table.c.name == name, self.table.c.team.in_(teams))
        with self._database.read() as connection:
            row = connection.execute(found.order_by(self.table.c.team.desc())).first()
        return self._open(row) if row else None

    def _open(self, row: Record) -> Entry:
        try:
            return Entry(row.team or None, row.name, json.loads(self._cipher.decrypt(row.encrypted)), row.updated_at)
        except InvalidToken:
            raise Conflict(
                f"variables or connections were encrypted with another key than this host's. Set {api.FERNET_KEY} "
                "to the one in use where they were stored, which may be in shunter/fernet_key of that $AIRFLOW_HOME."
            ) from None

    def _no_such(self, team: str | None, name: str) -> NotFound:
        scope = f"of the team {quote(team)}" if team else "that is global"
        return NotFound(f"there is no {self.noun} {quote(name)} {scope}.")


class Variables(Shelf):
    table, noun = api_tables.variables, "variable"

    def set(self, team: str | None, name: str, value: str, secret: bool | None = None) -> Entry:
        """Unless told, it is secret if it was before, or if its name sounds so."""
        if secret is None:
            former = self._first([team or ""], name)
            secret = former.content["secret"] if former else bool(_SOUNDS_SECRET.search(name))
        return self._put(team, name, {"value": value, "secret": secret})

    @staticmethod
    def describe(entry: Entry) -> dict[str, Any]:
        hidden = {"value": None} if entry.content["secret"] else {}
        return {"name": entry.name, "team": entry.team, **entry.content, **hidden, "updated_at": entry.updated_at}

    @staticmethod
    def secrets(entry: Entry) -> list[str]:
        if not entry.content["secret"]:
            return []
        found = [value := entry.content["value"]]
        with suppress(ValueError, RecursionError):
            found += _texts(json.loads(value))
        with suppress(ValueError):
            found += [written, unquote(written)] if (written := urlsplit(value).password) else []
        return found


class Connections(Shelf):
    table, noun = api_tables.connections, "connection"

    def set(self, team: str | None, name: str, connection: Connection) -> Entry:
        return self._put(team, name, vars(connection))

    @staticmethod
    def describe(entry: Entry) -> dict[str, Any]:
        shown = {key: value for key, value in entry.content.items() if key not in ("password", "extra")}
        hidden = {"has_password": bool(entry.content["password"]), "extra_keys": sorted(entry.content["extra"])}
        return {"name": entry.name, "team": entry.team, **shown, **hidden, "updated_at": entry.updated_at}

    @staticmethod
    def secrets(entry: Entry) -> list[str]:
        return list(_texts([entry.content["password"], entry.content["extra"]]))


def parse_connection(uri: str) -> Connection:
    """From `type://login:password@host:port/schema?extra=value`."""
    try:
        parts = urlsplit(uri.strip())
        # An unescaped / or ? in a password would put the rest of it where it is shown.
        stray_at = "@" in parts.path or ("@" in parts.query and "@" not in parts.netloc)
        if not parts.scheme or "://" not in uri or "#" in uri or stray_at:
            raise ValueError
        host, schema, login, password = (
            unquote(each) if each else None for each in (parts.hostname, parts.path[1:], parts.username, parts.password)
        )
        return Connection(parts.scheme, host, parts.port, schema, login, password, dict(parse_qsl(parts.query, True)))
    except ValueError:
        raise ShunterError(
            "expected a connection such as postgres://login:password@host:5432/schema?key=value, found something "
            "else. In a password, write / as %2F, ? as %3F, # as %23 and @ as %40."
        ) from None


def upsert(database: Database, table: sql.Table, key: dict[str, Any], values: dict[str, Any]) -> None:
    """The same on every database. Whoever loses a race to insert, updates."""
    try:
        with database.write() as connection:
            if not connection.execute(table.update().filter_by(**key).values(values)).rowcount:
                connection.execute(table.insert().values(key | values))
    except sql.exc.IntegrityError:
        with database.write() as connection:
            connection.execute(table.update().filter_by(**key).values(values))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        with suppress(ValueError, RecursionError):  # Such as a key file, whose parts are printed one by one.
            if isinstance(inner := json.loads(value), dict | list):
                yield from _texts(inner)
    elif type(value) is int:
        yield str(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
