"""The messages that a worker has from RabbitMQ and has not acknowledged.

A consumer's prefetch cannot be changed, and a channel's is deprecated. So messages are fetched, one for each free
slot, and only an empty queue is watched by a consumer, which ends with its first message.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from shunter.broker_config.broker import Broker
from shunter.broker_config.rabbit.connection import Connection


@dataclass(slots=True)
class Offer:
    queue: str
    message: Any

    @property
    def headers(self) -> dict[str, Any]:
        return self.message.headers or {}


class Intake:
    def __init__(self, broker: Broker) -> None:
        # Nothing is published on it: RabbitMQ stops reading from publishers when it is full, acknowledgements too.
        self.connection = Connection(broker)
        self._arrived: list[Offer] = []
        self._watchers: dict[str, str] = {}
        self._turns = 0

    @property
    def has_arrivals(self) -> bool:
        return bool(self._arrived)

    def open(self) -> None:
        self._arrived, self._watchers = [], {}
        self.connection.open()
        with self.connection.channel() as channel:
            channel.basic_qos(0, 1, False)

    def take(self, queues: Sequence[str], room: int) -> tuple[list[Offer], list[str]]:
        """Up to `room` messages, the queues taking turns. Also returns the queues that are empty."""
        self.connection.pump()
        with self.connection.channel() as channel:
            while done := {each.queue for each in self._arrived} & self._watchers.keys():
                self._unwatch(channel, done.pop())
            offers = [offer for offer in self._arrived if offer.queue in queues]
            surplus = [offer for offer in self._arrived if offer.queue not in queues] + offers[room:]
            offers, self._arrived = offers[:room], []
            for offer in surplus:
                self.give_back(offer)
            empty = [queue for queue in queues if queue in self._watchers]
            unwatched = deque(queue for queue in queues if queue not in self._watchers)
            self._turns += 1
            unwatched.rotate(self._turns)
            while unwatched and len(offers) < room:
                queue = unwatched.popleft()
                if (message := channel.basic_get(queue)) is None:
                    empty.append(queue)
                else:
                    offers.append(Offer(queue, message))
                    unwatched.append(queue)
        return offers, empty

    def watch(self, queues: Sequence[str]) -> None:
        """These and no others."""
        with self.connection.channel() as channel:
            for queue in self._watchers.keys() - set(queues):
                self._unwatch(channel, queue)
            for queue in set(queues) - self._watchers.keys():
                self._watchers[queue] = channel.basic_consume(queue, callback=partial(self._arrive, queue))
        for offer in [offer for offer in self._arrived if offer.queue not in queues]:
            self._arrived.remove(offer)
            self.give_back(offer)

    def _unwatch(self, channel: Any, queue: str) -> None:
        channel.basic_cancel(self._watchers.pop(queue))

    def _arrive(self, queue: str, message: Any) -> None:
        self._arrived.append(Offer(queue, message))

    def acknowledge(self, offer: Offer) -> None:
        with self.connection.channel() as channel:
            channel.basic_ack(offer.message.delivery_tag)

    def give_back(self, offer: Offer) -> None:
        with self.connection.channel() as channel:
            channel.basic_reject(offer.message.delivery_tag, requeue=True)
