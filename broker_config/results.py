"""Celery's result records in a backend other than the broker's own Redis, written in bulk."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from typing import Protocol

import msgspec
import redis

from shunter.broker_config.broker import Address, Broker
from shunter.broker_config.messages import ResultRecord, result_record
from shunter.broker_config.redis_client import explained, open_redis
from shunter.sdk.errors import BrokerError
from shunter.sdk.outcome import Outcome

_BATCH = 500
_MAX_WAITING = 100_000
_RETRY_PAUSE = 1.0
_CLOSING_PATIENCE = 10.0
logger = logging.getLogger("shunter.results")


class ResultStore(Protocol):
    """Every method raises BrokerError when the backend cannot be used."""

    def check(self) -> None: ...

    def write(self, records: Sequence[ResultRecord]) -> None: ...

    def close(self) -> None: ...


class RedisResults:
    def __init__(self, address: Address, retention: float) -> None:
        self._address = address
        self._retention = int(retention * 1000)
        self._client: redis.Redis | None = None

    def check(self) -> None:
        with explained(self._address), open_redis(self._address) as client:
            client.ping()

    def write(self, records: Sequence[ResultRecord]) -> None:
        # Put back only after success, so that a failure leads to a new look for the primary.
        client, self._client = self._client or open_redis(self._address), None
        with explained(self._address), client.pipeline(transaction=False) as pipeline:
            for record in records:
                key, value = f"{self._address.prefix}celery-task-meta-{record.task_id}", msgspec.json.encode(record)
                pipeline.set(key, value, px=self._retention)
                pipeline.publish(key, value)
            pipeline.execute()
        self._client = client

    def close(self) -> None:
        if self._client:
            self._client.close()


def open_results(broker: Broker) -> ResultStore:
    address = broker.results or broker.address
    if address.is_redis:
        return RedisResults(address, broker.retention)
    from shunter.broker_config.sql_results import SqlResults

    return SqlResults(address, broker.retention)


class ResultWriter:
    """Writes from a thread of its own, so that a slow or absent backend delays no lease and no outcome."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._waiting: deque[ResultRecord] = deque(maxlen=_MAX_WAITING)
        self._news = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="shunter-results", daemon=True)

    def write(self, outcomes: Sequence[Outcome]) -> None:
        if outcomes:
            self._waiting.extend(map(result_record, outcomes))
            self._news.set()
            if self._thread.ident is None:
                self._thread.start()

    def _run(self) -> None:
        store = open_results(self._broker)
        while self._waiting or not self._closing.is_set():
            self._news.wait()
            self._news.clear()
            while batch := [self._waiting.popleft() for _ in range(min(_BATCH, len(self._waiting)))]:
                self._write_until_done(store, batch)
        store.close()

    def _write_until_done(self, store: ResultStore, batch: list[ResultRecord]) -> None:
        warned = False
        while True:
            try:
                return store.write(batch)
            except BrokerError as error:
                if self._closing.is_set():
                    logger.error("%s %d result record(s) were not written.", error, len(batch) + len(self._waiting))
                    return self._waiting.clear()
                if not warned:
                    logger.warning("%s Result records wait; outcomes still reach their runs.", error)
                warned = True
                self._closing.wait(_RETRY_PAUSE)

    def close(self) -> None:
        self._closing.set()
        self._news.set()
        if self._thread.ident is not None:
            self._thread.join(_CLOSING_PATIENCE)
