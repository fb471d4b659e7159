"""A pool of connections to a `db+` result backend, whose errors are safe to show."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sql

from shunter.broker_config import urls
from shunter.broker_config.broker import Address
from shunter.broker_config.options.celery import RESULT_ENGINE_OPTIONS
from shunter.sdk.errors import BrokerError

# A server that has gone silent must become an error in seconds. The URL's own values win over these.
_TIMEOUTS: dict[str, dict[str, Any]] = {
    "postgresql": {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2},
    "mysql": {"connect_timeout": 3, "read_timeout": 30, "write_timeout": 30},
    "sqlite": {"timeout": 10},
}
_EXTRAS = {"postgresql": "postgres", "mysql": "mysql"}


class SqlBackend:
    """Connects, and creates those of `tables` that are missing, when it is first used."""

    def __init__(self, address: Address, *tables: sql.Table) -> None:
        self._address = address
        self._missing = list(tables)
        self._engine: sql.Engine | None = None

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        try:
            self._engine = self._engine or self._open()
            while self._missing:
                _create(self._engine, self._missing[-1])
                self._missing.pop()
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            raise self._explain(getattr(error, "orig", error), "Check that it is running, and the URL.") from None

    def _open(self) -> sql.Engine:
        try:
            url = sql.make_url(self._address.url.removeprefix("db+"))
        except sql.exc.ArgumentError, ValueError:
            raise self._explain("it is not a database URL", "Write it as db+postgresql://user@host/name.") from None
        kind = url.get_backend_name()
        timeouts = {key: value for key, value in _TIMEOUTS.get(kind, {}).items() if key not in url.query}
        options = {"pool_recycle": 1800, "hide_parameters": True, **self._address.engine_options}
        try:
            return sql.create_engine(url, connect_args=timeouts | options.pop("connect_args", {}), **options)
        except TypeError as error:
            raise self._explain(error, f"Correct {RESULT_ENGINE_OPTIONS}.") from None
        except ValueError as error:
            raise self._explain(error, "Correct the options after the ? in the URL.") from None
        except ImportError as error:
            extra = f", or `pip install 'shunter[{_EXTRAS[kind]}]'` and name that one" if kind in _EXTRAS else ""
            raise self._explain(error, f"Install the driver that the URL names{extra}.") from None

    def _explain(self, error: object, advice: str) -> BrokerError:
        cause = urls.without_passwords(str(error).strip().partition("\n")[0].rstrip("."), self._address.url)
        return BrokerError(f"cannot use the result backend {self._address}: {cause}. {advice}")

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()


def _create(engine: sql.Engine, table: sql.Table) -> None:
    try:
        table.create(engine, checkfirst=True)
    except sql.exc.DBAPIError as error:
        # Workers that start together race to create it.
        if error.statement is None or not sql.inspect(engine).has_table(table.name):
            raise
