"""What the logbook needs of a result backend: versioned values and pieces of output, all of which expire."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

from shunter.broker_config.broker import Broker


class Version(NamedTuple):
    number: int
    value: bytes
    #: Seconds to keep it, on the server's clock.
    life: float


class Piece(NamedTuple):
    """Names a chunk of output. An attempt's pieces sort in the order in which they were written."""

    attempt: str
    delivery: int
    number: int
    size: int


class Shelf(Protocol):
    """For one thread. Every method raises BrokerError when the backend cannot be used, and may be called again."""

    def read(self, keys: Iterable[str]) -> dict[str, bytes]: ...

    def advance(self, versions: Mapping[str, Version]) -> dict[str, bytes]:
        """Store each whose number is higher than the stored one. Returns what those keys hold now."""

    def put_output(self, pieces: Mapping[Piece, bytes]) -> None: ...

    def list_output(self, attempts: Iterable[str]) -> list[Piece]: ...

    def get_output(self, pieces: Sequence[Piece]) -> dict[Piece, bytes]: ...

    def drop_output(self, pieces: Sequence[Piece]) -> None: ...

    def close(self) -> None: ...


def open_shelf(broker: Broker) -> Shelf:
    assert broker.results is not None
    if broker.results.is_redis:
        from shunter.broker_config.rabbit.redis_shelf import RedisShelf

        return RedisShelf(broker.results, broker.retention)
    from shunter.broker_config.rabbit.sql_shelf import SqlShelf

    return SqlShelf(broker.results, broker.retention)


def check_shelf(broker: Broker) -> None:
    with closing(open_shelf(broker)) as shelf:
        shelf.read(["check"])
