"""Choose the output to send next."""

import time
from collections.abc import Iterable

from shunter.sdk.outcome import Chunk
from shunter.worker.output import Cursor
from shunter.worker.runner import Job

# How long an ended task waits for room, before its output is cut so that it can be settled.
_PATIENCE = 3.0


class Congestion:
    """Since when the broker has wanted no more output, from all attempts or from some."""

    def __init__(self) -> None:
        self._all: float | None = None
        self._some: dict[str, float] = {}

    def note(self, of_all: bool, attempts: Iterable[str]) -> None:
        now = time.monotonic()
        self._all = (self._all or now) if of_all else None
        self._some = {attempt: self._some.get(attempt, now) for attempt in attempts}

    def since(self, job: Job) -> float | None:
        return self._some.get(job.attempt.id) or self._all


class Shipment:
    """Output to send in one go, and the ended jobs that it completes. Nothing counts as sent until `commit`."""

    def __init__(self, jobs: Iterable[Job], budget: int, congestion: Congestion | None = None) -> None:
        self.chunks: list[Chunk] = []
        self.complete: list[Job] = []
        #: The attempts of the other jobs.
        self.with_output: list[str] = []
        self._cursors: list[Cursor] = []
        self._budget = budget
        for job in jobs:
            held_up_since = congestion.since(job) if congestion else None
            emptied = [self._take(cursor, held_up_since) for cursor in job.cursors if cursor.unshipped]
            if job.outcome is not None and all(emptied):
                self.complete.append(job)
            else:
                self.with_output.append(job.attempt.id)

    def _take(self, cursor: Cursor, held_up_since: float | None) -> bool:
        """Returns whether that was the stream's last chunk."""
        hurry = held_up_since is not None and time.monotonic() > held_up_since + _PATIENCE
        # Without room only the ends of ended tasks go, so that they can be settled.
        last_piece = cursor.captured is not None and (hurry or not cursor.in_file)
        chunk = cursor.peek(hurry) if last_piece or (self._budget > 0 and held_up_since is None) else None
        if chunk is None:
            return False
        self.chunks.append(chunk)
        self._cursors.append(cursor)
        self._budget -= len(chunk.data)
        return cursor.is_last(chunk)

    def commit(self) -> None:
        for cursor, chunk in zip(self._cursors, self.chunks, strict=True):
            cursor.advance(chunk)
