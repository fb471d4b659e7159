"""The sending end of Celery's remote control."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from shunter.broker_config import urls
from shunter.broker_config.broker import Broker
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import BrokerError

_CONNECT_TIMEOUT = 3.0
_WAIT_FOR_ANYONE = 1.0
_WAIT_FOR_THOSE_NAMED = 10.0


class _AllAnswered(Exception):
    pass


class Remote:
    def __init__(self, app: Any, connection: Any) -> None:
        self._app, self._connection = app, connection

    def wait_until_listening(self, workers: Sequence[str]) -> list[str]:
        """A worker that has just started or reconnected misses an order, and an order must not be sent twice."""
        heard: set[str] = set()
        deadline = time.monotonic() + _WAIT_FOR_THOSE_NAMED
        while (unheard := sorted(set(workers) - heard)) and time.monotonic() < deadline:
            heard.update(self._app.control.inspect(unheard, _WAIT_FOR_ANYONE, connection=self._connection).ping() or ())
        return sorted(heard)

    def ask(self, command: str, workers: Sequence[str] | None = None, **arguments: Any) -> dict[str, Any]:
        """The replies, by worker. By default all are asked."""
        answers: dict[str, Any] = {}

        def note(reply: dict[str, Any]) -> None:
            # Another team's worker of the same name answers None, so replies cannot simply be counted.
            answers.update({name: answer for name, answer in reply.items() if answer is not None})
            if workers and answers.keys() >= set(workers):
                raise _AllAnswered

        with suppress(_AllAnswered):
            self._app.control.broadcast(
                command,
                arguments,
                destination=workers and list(workers),
                connection=self._connection,
                reply=True,
                timeout=_WAIT_FOR_THOSE_NAMED if workers else _WAIT_FOR_ANYONE,
                limit=0,
                callback=note,
            )
        return answers


@contextmanager
def remote_control(settings: Settings, broker: Broker) -> Iterator[Remote]:
    """Raises BrokerError."""
    from kombu.exceptions import KombuError

    from shunter.broker_config.celery_app import make_app

    with make_app(settings, broker) as app, app.connection(connect_timeout=_CONNECT_TIMEOUT) as connection:
        try:
            connection.ensure_connection(max_retries=len(urls.split_urls(broker.address.url)) - 1, interval_start=0)
            yield Remote(app, connection)
        except (KombuError, OSError, *connection.connection_errors, *connection.channel_errors) as error:
            cause = urls.without_passwords(str(error), broker.address.url).rstrip(".") or type(error).__name__
            raise BrokerError(
                f"cannot use the broker at {broker.address}: {cause}. Check that it is running, and the URL."
            ) from None
