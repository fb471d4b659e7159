"""Poll Celery's result records, which are all that a stock worker says of a workload."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.results import ResultStore, Stored, open_results
from shunter.broker_config.settings import Settings

POLL = 1.0
logger = logging.getLogger(__name__)


class Records:
    """In a thread of its own, so that a slow or absent backend never holds the scheduler."""

    def __init__(self, settings: Settings) -> None:
        self._brokers = Brokers(settings)
        self._stores: dict[Broker, ResultStore] = {}
        self._failing: set[Broker] = set()
        self._wanted: deque[Mapping[str, str]] = deque(maxlen=1)
        self._found: deque[tuple[str, Stored]] = deque()
        self._asked = threading.Event()
        self._closing = False
        threading.Thread(target=self._run, name="shunter-records", daemon=True).start()

    def look_for(self, queues_by_attempt: Mapping[str, str]) -> None:
        if queues_by_attempt:
            self._wanted.append(queues_by_attempt)
            self._asked.set()

    def found(self) -> Iterator[tuple[str, Stored]]:
        while self._found:
            yield self._found.popleft()

    def close(self) -> None:
        self._closing = True
        self._asked.set()

    def _run(self) -> None:
        while self._asked.wait() and not self._closing:
            self._asked.clear()
            by_queue = defaultdict(list)
            for attempt, queue in self._wanted.pop().items() if self._wanted else ():
                by_queue[queue].append(attempt)
            by_broker: dict[Broker, list[str]] = defaultdict(list)
            for queue, attempts in by_queue.items():
                by_broker[self._brokers.for_queue(queue)] += attempts
            for broker, attempts in by_broker.items():
                self._read(broker, attempts)
        for store in self._stores.values():
            store.close()

    def _read(self, broker: Broker, attempts: list[str]) -> None:
        try:
            if broker not in self._stores:
                self._stores[broker] = open_results(broker)
            self._found.extend(self._stores[broker].read(attempts).items())
            self._failing.discard(broker)
        except Exception as error:
            if broker not in self._failing:
                logger.warning("%s News from stock workers waits until it is back.", error)
            self._failing.add(broker)
