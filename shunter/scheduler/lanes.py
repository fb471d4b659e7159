"""A lane is one queue of one executor. It keeps enough attempts there to fill every slot, and no more."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator

import sqlalchemy as sql

from shunter.broker_config.messages import priority_band
from shunter.executor import Executor
from shunter.executor.routing import Destination, Executors
from shunter.scheduler.live import Backlog, Flight, Ready, Run

_SMALLEST_WINDOW = 64
# The window also covers what workers get through in this long, which is far more than a turn of the loop takes.
_LOOKAHEAD = 0.2


class Lane:
    def __init__(self, executor: Executor, queue: str) -> None:
        self.executor, self.queue = executor, queue
        self.backlogs: list[Backlog] = []
        self._by_band: Counter[int] = Counter()
        self._recent = 0.0
        self._measured_at = time.monotonic()

    def count(self, flight: Flight, change: int) -> None:
        self._by_band[priority_band(flight.attempt.task.priority)] += change
        flight.backlog.in_flight += change
        self._recent += change < 0

    def _window(self) -> int:
        now = time.monotonic()
        self._recent *= math.exp((self._measured_at - now) / _LOOKAHEAD)
        self._measured_at = now
        return max(_SMALLEST_WINDOW, 2 * self.executor.slots(self.queue)) + int(self._recent)

    def take(self, connection: sql.Connection) -> Iterator[tuple[Backlog, Ready]]:
        """By priority, and then from the run with the fewest here. Count each before asking for the next."""
        window, band, room = self._window(), -1, 0
        heads = [head for backlog in self.backlogs if (head := _head(connection, backlog))]
        heapq.heapify(heads)
        while heads:
            urgency, *_, backlog = heapq.heappop(heads)
            if band != priority_band(-urgency):
                # Attempts in lower bands do not count: the broker serves this one before them.
                band = priority_band(-urgency)
                room = window - sum(count for other, count in self._by_band.items() if other <= band)
            if room <= 0:
                return
            room -= 1
            yield backlog, backlog.pop()
            if head := _head(connection, backlog):
                heapq.heappush(heads, head)


def _head(connection: sql.Connection, backlog: Backlog) -> tuple[int, int, int, Backlog] | None:
    ready = backlog.peek(connection)
    return (ready.urgency, backlog.in_flight, backlog.run.id, backlog) if ready else None


class Lanes:
    def __init__(self, executors: Executors) -> None:
        self._executors = executors
        self._lanes: dict[Destination, Lane] = {}
        self._of_backlog: dict[Backlog, Lane] = {}
        #: Those that have gained room or tasks.
        self.changed: set[Lane] = set()
        self.flights: dict[str, Flight] = {}

    def backlog(self, run: Run, executor: str, queue: str) -> Backlog:
        """Its lane counts as changed."""
        backlog = run.backlogs.get((executor, queue))
        if backlog is None:
            to = Destination(self._executors.choose(run.lease.team, executor), queue)
            lane = self._lanes.get(to) or self._lanes.setdefault(to, Lane(self._executors.instance(to.entry), queue))
            backlog = run.backlogs[executor, queue] = Backlog(run, executor, queue)
            lane.backlogs.append(backlog)
            self._of_backlog[backlog] = lane
        self.changed.add(self._of_backlog[backlog])
        return backlog

    def executor(self, flight: Flight) -> Executor:
        return self._of_backlog[flight.backlog].executor

    def recheck(self) -> None:
        """Workers may have come, and with them room."""
        self.changed.update(lane for lane in self._lanes.values() if any(lane.backlogs))

    def add(self, flight: Flight) -> None:
        self.flights[flight.attempt.id] = flight
        self._of_backlog[flight.backlog].count(flight, 1)

    def remove(self, flight: Flight) -> None:
        del self.flights[flight.attempt.id]
        lane = self._of_backlog[flight.backlog]
        lane.count(flight, -1)
        self.changed.add(lane)

    def flights_of(self, run: Run) -> list[Flight]:
        if not any(backlog.in_flight for backlog in run.backlogs.values()):
            return []
        return [flight for flight in self.flights.values() if flight.backlog.run is run]

    def drop(self, run: Run) -> None:
        for flight in self.flights_of(run):
            self.remove(flight)
        for backlog in run.backlogs.values():
            self._of_backlog.pop(backlog).backlogs.remove(backlog)
        run.backlogs.clear()
