"""What an executor can tell from the workers' heartbeats: the slots of each queue, and what the user should know."""

import shlex
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from shunter.broker_config.broker import Broker
from shunter.broker_config.fleet import WorkerInfo
from shunter.sdk.errors import suggest

# Long enough for a worker that is starting or reconnecting to show up.
_UNSERVED_AFTER = 2.0


class Lookout:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.slots: Counter[str] = Counter()
        self.total_slots = 0
        self._unserved_since: dict[str, float] = {}
        self._told: set[str] = set()

    def update(self, workers: Sequence[WorkerInfo], busy_queues: Iterable[str]) -> list[str]:
        """Returns notices, each once for as long as it holds."""
        ours = [worker for worker in workers if worker.team == self._broker.team]
        slots: Counter[str] = Counter()
        for worker in ours:
            slots.update(dict.fromkeys(worker.queues, worker.slots))
        self.slots, self.total_slots = slots, sum(worker.slots for worker in ours)
        now, busy = time.monotonic(), set(busy_queues)
        self._unserved_since = {queue: self._unserved_since.get(queue, now) for queue in busy if not slots[queue]}
        notices = [self._unserved(queue) for queue, at in self._unserved_since.items() if now >= at + _UNSERVED_AFTER]
        notices += [
            f"the worker {worker.name} has another result_backend than this process. Outcomes still arrive, but "
            "Celery's result records go to the worker's. Give both the same."
            for worker in ours
            if worker.results != self._broker.results_fingerprint and not busy.isdisjoint(worker.queues)
        ]
        news = [notice for notice in notices if notice not in self._told]
        self._told = set(notices)
        return news

    def _unserved(self, queue: str) -> str:
        team = f" --team {self._broker.team}" if self._broker.team else ""
        return (
            f"no worker takes tasks from the queue {queue!r} on {self._broker.address}, so they wait."
            f"{suggest(queue, self.slots)} Start one: shunter worker -q {shlex.quote(queue)}{team}"
        )
