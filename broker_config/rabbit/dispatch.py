"""An executor's side of RabbitMQ: publish with confirms, and hear the workers' bulletins."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from shunter.broker_config.broker import Broker
from shunter.broker_config.feed import Sent
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.messages import message_parts, priority_band
from shunter.broker_config.rabbit.connection import NEWS, TOP_PRIORITY, Bulletin, Connection, json_message
from shunter.broker_config.results import json_or_none
from shunter.sdk.errors import BrokerError

_MISSED_HEARTBEATS = 4
# It outlives a restart of RabbitMQ, so its absence shows that RabbitMQ lost its data.
_NEWS_QUEUE = {"x-expires": 3_600_000, "x-max-length": 1000, "x-message-ttl": 60_000}


class Dispatch:
    def __init__(self, broker: Broker, on_leave: Callable[[WorkerInfo], object] = lambda _: None) -> None:
        self.connection = Connection(broker)
        #: Attempts that workers have spoken of, and those that they say they settled, each with who said so.
        self.changed: set[str] = set()
        self.settled: dict[str, str] = {}
        self._broker, self._on_leave = broker, on_leave
        self._queue = f"{NEWS}.{os.urandom(8).hex()}"
        self._declared = False
        self._workers: dict[str, tuple[WorkerInfo, float]] = {}

    def open(self) -> bool:
        """Returns whether RabbitMQ has lost data since the last time."""
        self.connection.open()
        lost = self._declared and self.connection.depth(self._queue) is None
        with self.connection.channel() as channel:
            channel.queue_declare(self._queue, durable=True, auto_delete=False, arguments=_NEWS_QUEUE)
            channel.queue_bind(self._queue, NEWS)
            channel.basic_consume(self._queue, no_ack=True, callback=self._hear)
        self._declared = True
        return lost

    def publish(self, batch: Sequence[Sent]) -> dict[str, str]:
        """Returns the queues that this team may not use, each with the reason. Nothing was sent to those."""
        refused = {queue: why for queue in {sent.queue for sent in batch} if (why := self.connection.prepare(queue))}
        self.connection.deliver([(sent.queue, _message(sent)) for sent in batch if sent.queue not in refused])
        return refused

    def workers(self) -> list[WorkerInfo]:
        since = time.monotonic() - _MISSED_HEARTBEATS * self._broker.heartbeat
        self._workers = {session: seen for session, seen in self._workers.items() if seen[1] > since}
        return [info for info, _ in self._workers.values()]

    def _hear(self, message: Any) -> None:
        bulletin: Bulletin | None = json_or_none(message.body, Bulletin)
        if bulletin is None:
            return
        if bulletin.info:
            self._workers[bulletin.session] = bulletin.info, time.monotonic()
        known = self._workers.get(bulletin.session)
        self.changed.update(bulletin.changed, bulletin.settled)
        self.settled |= dict.fromkeys(bulletin.settled, known[0].name if known else "a worker")
        if bulletin.leaving and known:
            self._on_leave(self._workers.pop(bulletin.session)[0])

    def close(self) -> None:
        if self.connection.is_open and not self.connection.blocked:
            with suppress(BrokerError), self.connection.channel() as channel:
                channel.queue_delete(self._queue)
        self.connection.close()


def _message(sent: Sent) -> Any:
    headers, body = message_parts(sent.kind, sent.attempt)
    priority = TOP_PRIORITY - priority_band(sent.attempt.task.priority) // 3
    return json_message(body, application_headers=headers, correlation_id=sent.attempt.id, priority=priority)
