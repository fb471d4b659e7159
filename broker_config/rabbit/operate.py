"""What an operator asks about RabbitMQ: its workers and queues, one attempt, and the messages set aside."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from shunter.broker_config.broker import Broker
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.messages import decode_chunk
from shunter.broker_config.operate import CHUNKS_AT_ONCE, SetAside, Trace
from shunter.broker_config.rabbit.connection import Connection, set_aside_queue
from shunter.broker_config.rabbit.dispatch import Dispatch
from shunter.broker_config.rabbit.logbook import Logbook
from shunter.broker_config.rabbit.shelf import check_shelf
from shunter.broker_config.survey import QueueStatus, Survey, worker_status
from shunter.sdk import Chunk
from shunter.sdk.errors import BrokerError

_HEARTBEATS_AWAITED = 2
_POLL = 0.25
_UNKNOWN = (
    "RabbitMQ keeps no outcome counts and no record of dead workers. Shown are the workers that were heard just now, "
    "their queues and those of unfinished runs."
)


def survey_rabbit(broker: Broker, queues: list[str], with_workers: bool) -> Survey:
    """RabbitMQ lists neither workers nor queues, so this listens for the workers' heartbeats."""
    found = Survey(unknown=_UNKNOWN)
    with closing(Dispatch(broker)) as dispatch:
        dispatch.open()
        if with_workers:
            deadline = time.monotonic() + _HEARTBEATS_AWAITED * broker.heartbeat
            check_shelf(broker)  # Without it, workers fall silent and nothing starts.
            time.sleep(max(0, deadline - time.monotonic()))
            dispatch.connection.pump()
        found.workers = [worker_status(info) for info in dispatch.workers() if info.team == broker.team]
        for name in {*queues, *(name for worker in found.workers for name in worker.queues)}:
            waiting = dispatch.connection.depth(name) or 0
            found.queues.append(QueueStatus(name, broker.team, repr(broker.address), waiting))
            found.set_aside += dispatch.connection.count_set_aside(name)
    return found


class Departures:
    """RabbitMQ keeps no record of workers, so only a listener can tell one that left from one that died."""

    def __init__(self, brokers: Sequence[Broker]) -> None:
        self._team, self._lease = brokers[0].team, brokers[0].lease
        self._left: list[WorkerInfo] = []
        self._dispatches = [Dispatch(broker, self._left.append) for broker in brokers]
        for dispatch in self._dispatches:
            dispatch.open()

    def wait(self, names: Sequence[str]) -> list[str]:
        """Returns those that were heard, and then were silent for a whole lease."""
        heard_at: dict[str, float] = {}
        while True:
            try:
                heard = [info.name for info in self._listen() if info.team == self._team]
            except BrokerError:
                heard = list(heard_at or names)
            heard_at |= dict.fromkeys(set(heard).intersection(names), time.monotonic())
            for info in self._left:
                if info.team == self._team:
                    heard_at.pop(info.name, None)
            if all(time.monotonic() > moment + self._lease for moment in heard_at.values()):
                return sorted(heard_at)
            time.sleep(_POLL)

    def _listen(self) -> Iterator[WorkerInfo]:
        for dispatch in self._dispatches:
            if not dispatch.connection.is_open:
                dispatch.open()
            dispatch.connection.pump()
            yield from dispatch.workers()

    def close(self) -> None:
        for dispatch in self._dispatches:
            dispatch.close()


class RabbitLookup:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._logbook = Logbook(broker, "shunter")

    def trace(self, attempt: str) -> Trace | None:
        entries = self._logbook.read([attempt])
        entry = entries[attempt]
        if entry.state == "unknown":
            return None
        if self._logbook.lapsed_sessions(entries.values()):
            entry = entry.put_back(True, self._broker.max_redeliveries)  # As the next owner or worker will.
        return Trace("done" if entry.outcome else entry.state, entry.worker, entry.lost, entry.outcome, None)

    def peek_output(self, attempt: str, start: int) -> Iterator[tuple[list[Chunk], int]]:
        pieces = sorted(self._logbook.shelf.list_output([attempt]))
        for first in range(start, len(pieces), CHUNKS_AT_ONCE):
            wanted = pieces[first : first + CHUNKS_AT_ONCE]
            found = self._logbook.shelf.get_output(wanted)
            yield [decode_chunk(attempt, found[piece]) for piece in wanted if piece in found], first + len(wanted)

    def close(self) -> None:
        self._logbook.close()


def set_aside(broker: Broker, queues: Iterable[str], with_messages: bool) -> list[SetAside]:
    """Nothing is acknowledged, so the messages stay where they are."""
    found = []
    with closing(Connection(broker)) as connection:
        connection.open()
        for queue in queues:
            waiting = connection.count_set_aside(queue)
            with connection.channel() as channel:
                for message in filter(None, (channel.basic_get(set_aside_queue(queue)) for _ in range(waiting))):
                    headers, body = message.headers or {}, bytes(message.body or b"")
                    at, reason = message.properties.get("timestamp", 0), str(headers.get("set-aside"))
                    name = str(headers["id"]) if "id" in headers else None
                    text = body.decode(errors="backslashreplace") if with_messages else None
                    found.append(SetAside(queue, broker.team, at, reason, len(body), name, text))
    return found
