"""Open the metadata database, and bring its tables up to date."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import batched
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError

from shunter.broker_config import urls
from shunter.broker_config.options import core
from shunter.broker_config.settings import Settings
from shunter.scheduler import api_tables, tables
from shunter.sdk.errors import ShunterError

type Record = sql.Row[*tuple[Any, ...]]
_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
    "mysql": "UNIX_TIMESTAMP(NOW(6))",
    "mariadb": "UNIX_TIMESTAMP(NOW(6))",
}
#: Every table. The two modules share it.
metadata = api_tables.users.metadata
_SCHEMA_LOCK = 0x5348554E
_MAX_TEXT = 2000
_versions = sql.Table(tables.VERSION_TABLE, sql.MetaData(), sql.Column("version_num", sql.String(32), primary_key=True))


class DatabaseError(ShunterError):
    """The metadata database cannot be used just now. The message holds no password and no task."""


class Database:
    def __init__(self, settings: Settings) -> None:
        self._url = settings.get(core.DATABASE_URL) or f"sqlite:///{settings.state_dir() / 'shunter.db'}"
        self.engine = _create_engine(self._url, settings.find(core.DATABASE_URL).source)
        self.dialect = self.engine.dialect.name
        #: The database's own time, on which all its users agree.
        self.now = sql.literal_column(_CLOCKS[self.dialect], sql.Double)
        if self._revision() != tables.REVISION:
            self._migrate()

    def write(self) -> AbstractContextManager[sql.Connection]:
        """One transaction. SQLite begins it at the first write, so write before reading what must not change."""
        return self._explained(commit=True)

    def read(self) -> AbstractContextManager[sql.Connection]:
        return self._explained(commit=False)

    @contextmanager
    def _explained(self, commit: bool) -> Iterator[sql.Connection]:
        try:
            with self.engine.connect() as connection:
                if commit and self.dialect == "postgresql":
                    # A process that freezes here must not keep its locks from those who take over.
                    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '15s'")
                yield connection
                if commit:
                    connection.commit()
        except DBAPIError as error:
            if isinstance(error, sql.exc.IntegrityError):
                raise
            cause = " ".join(str(error.orig).split())
            for password in urls.passwords(self._url):
                cause = cause.replace(password, "***")
            raise DatabaseError(
                f"cannot use the metadata database {urls.mask(self._url)}: {cause.rstrip('.')}."
            ) from None

    def make_durable(self) -> None:
        """Have what is committed survive a power cut. SQLite is told not to wait for the disk at every commit."""
        if self.dialect == "sqlite":
            with suppress(FileNotFoundError), open(f"{self.engine.url.database}-wal", "rb") as log:
                os.fsync(log.fileno())

    def close(self) -> None:
        self.engine.dispose()

    def _revision(self) -> str | None:
        with self.read() as connection:
            return _revision(connection)

    def _migrate(self) -> None:
        with self.write() as connection, self._schema_lock(connection):
            found = _revision(connection)
            if found is None:
                # The same tables as the migrations make, without the half second that importing Alembic takes.
                metadata.create_all(connection)
                _versions.create(connection, checkfirst=True)
                connection.execute(_versions.insert().values(version_num=tables.REVISION))
            elif found > tables.REVISION:
                raise ShunterError(
                    f"the metadata database {urls.mask(self._url)} has revision {found}, and this Shunter knows only "
                    f"up to {tables.REVISION}. Upgrade Shunter."
                )
            elif found != tables.REVISION:
                upgrade(connection)

    @contextmanager
    def _schema_lock(self, connection: sql.Connection) -> Iterator[None]:
        if self.dialect == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        elif self.dialect == "postgresql":
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        else:
            connection.exec_driver_sql("SELECT GET_LOCK('shunter_schema', 600)")
        yield
        if self.dialect in ("mysql", "mariadb"):
            connection.commit()
            connection.exec_driver_sql("SELECT RELEASE_LOCK('shunter_schema')")


def upgrade(connection: sql.Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "shunter.scheduler:migrations")
    command.upgrade(config, revision)


def _revision(connection: sql.Connection) -> str | None:
    if not connection.dialect.has_table(connection, tables.VERSION_TABLE):
        return None
    return connection.scalar(_versions.select())


def _create_engine(text: str, source: str) -> sql.Engine:
    where = f"{core.DATABASE_URL} in {source}"
    try:
        url = sql.make_url(text)
        backend = url.get_backend_name()
        if backend not in _CLOCKS or (backend == "sqlite" and url.database in (None, "", ":memory:")):
            raise ArgumentError
        if backend == "sqlite":
            engine = sql.create_engine(url, connect_args={"timeout": 30, "isolation_level": "IMMEDIATE"})
            sql.event.listen(engine, "connect", _tune_sqlite)
            return engine
        return sql.create_engine(
            url,
            isolation_level="READ COMMITTED",
            pool_recycle=1800,
            hide_parameters=True,
            connect_args={"connect_timeout": 5},
        )
    except ArgumentError, ValueError:
        raise ShunterError(
            f"{where}: expected the URL of a SQLite file, or of a PostgreSQL or MySQL database, "
            f"found {urls.mask(text) if '://' in text else 'something else'}."
        ) from None
    except ImportError as error:
        raise ShunterError(f"{where} needs the driver {error.name}. Install it with pip.") from None


def _tune_sqlite(connection: Any, _: object) -> None:
    import sqlite3
    import time

    # Turning WAL on needs the file to itself, and SQLite does not wait for that as it does for other locks.
    for patience in range(100, -1, -1):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if not patience or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.05)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA cache_size = -32768")
    connection.execute("PRAGMA wal_autocheckpoint = 10000")  # Each one stops the run loop to wait for the disk.
    connection.execute("PRAGMA journal_size_limit = 67108864")


def storable(text: str) -> str:
    """A message in a form that any database takes."""
    return text[:_MAX_TEXT].replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def in_batches[T](items: Iterable[T], size: int = 900) -> Iterator[Sequence[T]]:
    """The default size fits any database's `IN`."""
    return batched(items, size, strict=False)
