"""What a worker holds: each attempt from its claim until its owner has read the outcome."""

import time
from collections import OrderedDict
from dataclasses import dataclass

from shunter.broker_config.messages import Kind
from shunter.broker_config.source import Claim
from shunter.worker.runner import Job

# Outcomes that nobody reads, because their run has no owner, are left to the broker alone past these limits.
_MAX_UNREAD = 20_000
_MAX_UNREAD_BYTES = 32 << 20
_UNREAD_SECONDS = 3600
_FOREIGN_SECONDS = 60


@dataclass(slots=True, weakref_slot=True, eq=False)
class Held:
    claim: Claim
    kind: Kind
    job: Job
    #: Stopped because the worker is leaving, not because anyone cancelled it.
    interrupted: bool = False
    cancelled: bool = False


class Unread:
    """Settled attempts, kept so that they can be settled again if the broker loses them."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[Held, int, float]] = OrderedDict()
        self._bytes = 0

    def add(self, held: Held) -> None:
        size = len(held.claim.message) + held.job.bytes_in_memory
        until = time.monotonic() + (_FOREIGN_SECONDS if held.claim.foreign else _UNREAD_SECONDS)
        self.take(held.claim.id)
        self._kept[held.claim.id] = held, size, until
        self._bytes += size
        while len(self._kept) > _MAX_UNREAD or self._bytes > _MAX_UNREAD_BYTES:
            self.forget(next(iter(self._kept)))

    def all(self) -> list[Held]:
        return [held for held, _, _ in self._kept.values()]

    def take(self, attempt: str) -> Held | None:
        held, size, _ = self._kept.pop(attempt, (None, 0, 0))
        self._bytes -= size
        return held

    def forget(self, attempt: str) -> None:
        if held := self.take(attempt):
            held.job.discard_output()

    def expire(self, now: float) -> None:
        while self._kept and (oldest := next(iter(self._kept.values())))[2] < now:
            self.forget(oldest[0].claim.id)
