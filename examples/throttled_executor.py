"""A third-party executor: it starts tasks on this host at a bounded rate, for a service that allows no bursts.

[core]
executor = LocalExecutor,slow:examples.throttled_executor.ThrottledExecutor

[throttled]
starts_per_second = 2
"""

import math
import threading
import time
from collections.abc import Mapping, Sequence

from shunter.broker_config.option import Option, whole_number
from shunter.broker_config.settings import Settings
from shunter.executor import Executor, LocalExecutor, Report
from shunter.executor.base import cancelled_unstarted
from shunter.sdk import Attempt

RATE = Option("throttled", "starts_per_second", whole_number(1), "10", "How many tasks may start in a second.")
_LONGEST_WAIT = 0.05


class ThrottledExecutor(Executor):
    # It reads nothing but `settings`, which are its team's, so each team can have its own.
    supports_multi_team = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._interval = 1 / settings.get(RATE)
        self._local = LocalExecutor(settings)
        self._lock = threading.Lock()
        #: In order of arrival, each with whether it was adopted.
        self._waiting: dict[str, tuple[Attempt, bool]] = {}
        self._running: set[str] = set()
        self._next_start = -math.inf
        self._closing = threading.Event()
        self._thread = self.start_thread(self._run, "throttled")

    def submit(self, attempts: Sequence[Attempt]) -> None:
        self._hold(attempts, adopted=False)

    def adopt(self, attempts: Sequence[Attempt], started: Mapping[str, int]) -> None:
        # They died with their former owner. Whether they may run again is LocalExecutor's decision.
        self._hold(attempts, adopted=True)

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        with self._lock:
            unstarted = [attempt for attempt in attempts if self._waiting.pop(attempt.id, None)]
            self._local.cancel([attempt for attempt in attempts if attempt.id in self._running])
        self.report(Report(ended=cancelled_unstarted(unstarted)))

    def slots(self, queue: str) -> int:
        return self._local.slots(queue)

    def shutdown(self) -> None:
        self._closing.set()
        self._thread.join()
        self._local.shutdown()

    def _hold(self, attempts: Sequence[Attempt], adopted: bool) -> None:
        with self._lock:
            for attempt in attempts:
                if attempt.id not in self._running:
                    self._waiting.setdefault(attempt.id, (attempt, adopted))

    def _run(self) -> None:
        while not self._closing.is_set():
            self._start_one_if_due()
            if not self.room:  # Our reader is behind. The output waits where it is.
                self._closing.wait(_LONGEST_WAIT)
                continue
            news = self._local.outcomes(min(self._interval, _LONGEST_WAIT) if self._waiting else _LONGEST_WAIT)
            with self._lock:
                self._running -= {outcome.attempt for outcome in news.ended}
            self.report(news)

    def _start_one_if_due(self) -> None:
        with self._lock:
            # Only into a free slot: those that waited for one would start together later.
            if self._waiting and len(self._running) < self.slots("") and time.monotonic() >= self._next_start:
                self._next_start = time.monotonic() + self._interval
                attempt, adopted = self._waiting.pop(next(iter(self._waiting)))
                self._running.add(attempt.id)
                if adopted:
                    self._local.adopt([attempt], {})
                else:
                    self._local.submit([attempt])
