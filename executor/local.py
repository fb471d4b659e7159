"""LocalExecutor: attempts as processes on this host, under the same supervisor as a worker's."""

import heapq
import itertools
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import Settings
from shunter.broker_config.waker import Waker
from shunter.executor.base import Executor, Report, cancelled_unstarted
from shunter.sdk import Attempt, Outcome, Started
from shunter.worker.runner import Job, Runner
from shunter.worker.shipment import Shipment

_OUTPUT_POLL = 0.05


def _lost(attempt: Attempt) -> Outcome:
    reason = "worker_lost: the process that ran it died, and it is not run again"
    return Outcome(attempt.id, "failed", "worker_lost", reason)


class LocalExecutor(Executor):
    supports_multi_team = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._parallelism = settings.get(core.PARALLELISM)
        self._max_redeliveries = settings.get(celery.MAX_REDELIVERIES)
        self._name = f"local@{socket.gethostname()}"
        self._runner = Runner(settings, self._name)
        self._waker = Waker()
        self._orders: deque[Callable[[], None]] = deque()
        self._order = itertools.count()
        self._heap: list[tuple[int, int, str]] = []
        self._waiting: dict[str, Attempt] = {}
        self._jobs: dict[str, Job] = {}
        self._changed: dict[Job, None] = {}
        self._cancelled: set[str] = set()
        self._lost: Counter[str] = Counter()
        self._closing = False
        self._thread = self.start_thread(self._run, "shunter-local")

    def submit(self, attempts: Sequence[Attempt]) -> None:
        self._soon(partial(self._enqueue, list(attempts)))

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        self._soon(partial(self._cancel, list(attempts)))

    def adopt(self, attempts: Sequence[Attempt], started: Mapping[str, int]) -> None:
        self._soon(partial(self._adopt, list(attempts), started))

    def lost_for_good(self, attempt: Attempt, restarts: int) -> Outcome | None:
        return _lost(attempt) if restarts >= self._max_redeliveries else None

    def slots(self, queue: str) -> int:
        return self._parallelism

    def shutdown(self) -> None:
        self._closing = True
        self._waker.wake()
        self._thread.join()
        self._waker.close()

    def _soon(self, order: Callable[[], None]) -> None:
        self._orders.append(order)
        self._waker.wake()

    def _run(self) -> None:
        try:
            more_output = False
            while not self._closing:
                timeout = 0 if more_output else _OUTPUT_POLL if self._changed else None
                if self._runner.fileno() in self._waker.wait(timeout, self._runner.fileno()):
                    self._changed.update(dict.fromkeys(self._runner.receive()))
                while self._orders:
                    self._orders.popleft()()
                news = self._collect()
                news.started = self._start_some()
                self._runner.flush()
                self.report(news)
                more_output = bool(news.output and self._changed)
        finally:
            self._runner.close()

    def _enqueue(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            if attempt.id not in self._jobs and attempt.id not in self._waiting:
                self._waiting[attempt.id] = attempt
                heapq.heappush(self._heap, (-attempt.task.priority, next(self._order), attempt.id))

    def _adopt(self, attempts: Sequence[Attempt], started: Mapping[str, int]) -> None:
        """They died with their former owner, who may have started any of them without having recorded it."""
        orphans = [each for each in attempts if each.id not in self._jobs and each.id not in self._waiting]
        if self._max_redeliveries:
            return self._enqueue(orphans)
        return self.report(Report(ended=[*map(_lost, orphans)]))

    def _cancel(self, attempts: Sequence[Attempt]) -> None:
        unstarted = [attempt for attempt in attempts if self._waiting.pop(attempt.id, None)]
        for attempt in attempts:
            if job := self._jobs.get(attempt.id):
                self._cancelled.add(attempt.id)
                self._runner.stop(job)
        self.report(Report(ended=cancelled_unstarted(unstarted)))

    def _start_some(self) -> list[Started]:
        started = []
        while self._heap and len(self._jobs) < self._parallelism:
            if attempt := self._waiting.pop(heapq.heappop(self._heap)[2], None):
                job = self._jobs[attempt.id] = self._runner.start(attempt, time.time_ns() // 1_000_000)
                started.append(Started(attempt.id, self._name, job.delivery))
        return started

    def _collect(self) -> Report:
        if not self._changed or not self.room:
            return Report()
        shipment = Shipment(self._changed, self.room)
        shipment.commit()
        news = Report(output=shipment.chunks)
        for job in shipment.complete:
            attempt = job.attempt
            del self._jobs[attempt.id], self._changed[job]
            job.discard_output()
            assert job.outcome is not None
            lost = self._lost.pop(attempt.id, 0)
            if (
                job.outcome.cause == "worker_lost"
                and lost < self._max_redeliveries
                and attempt.id not in self._cancelled
            ):
                self._lost[attempt.id] = lost + 1
                self._enqueue([attempt])
            else:
                self._cancelled.discard(attempt.id)
                news.ended.append(job.outcome)
        self._changed = {job: None for job in self._changed if job.outcome or job.has_unshipped_output}
        return news
