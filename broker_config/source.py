"""Where a worker gets its tasks and leaves their outcomes. Each kind of broker implements this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from shunter.broker_config.events import Event
from shunter.broker_config.fleet import WorkerInfo
from shunter.sdk.outcome import Chunk, Outcome


@dataclass(slots=True)
class Claim:
    """A message that this worker has taken."""

    id: str
    delivery: int
    queue: str
    message: bytes
    #: How many workers it has lost so far.
    lost: int = 0
    #: Sent by a stock Celery client, so none of our executors will read its output or acknowledge it.
    foreign: bool = False
    #: Not to be sent again if this worker is lost.
    once: bool = False
    #: Whatever the source needs to put it back.
    origin: str = ""


@dataclass(slots=True)
class Turn:
    """All that a worker has to say, and what it wants. If the exchange fails, it is said again after `join`."""

    queues: Sequence[str]
    want: int = 0
    #: Whether one of the new tasks may be on its last delivery.
    take_suspect: bool = True
    output: Sequence[Chunk] = ()
    #: Ids of the attempts that have more output to ship.
    with_output: Sequence[str] = ()
    settle: Sequence[Outcome] = ()
    #: Each with whether it counts as a lost delivery.
    hand_back: Sequence[tuple[Claim, bool]] = ()
    #: Messages that cannot be run, each with the reason.
    reject: Sequence[tuple[Claim, str]] = ()
    #: Ids revoked through Celery's remote control. Those that have not started never will.
    cancel: Sequence[str] = ()
    #: Set once a heartbeat.
    info: WorkerInfo | None = None
    leave: bool = False


@dataclass(slots=True)
class Answer:
    claims: list[Claim] = field(default_factory=list)
    #: There may be more to claim, so there is no need to wait for a bell.
    more: bool = False
    #: Ids of attempts: now another worker's; to be stopped as cancelled; safe with their owner.
    lost: list[str] = field(default_factory=list)
    cancelled: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    #: The broker wants no more output for now: from any attempt, or from these, whose output nobody is reading.
    congested: bool = False
    unheard: list[str] = field(default_factory=list)
    #: Queues that this worker must leave alone, each with the reason.
    refused_queues: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Joined:
    lost: list[str] = field(default_factory=list)
    #: Their outcomes had arrived.
    settled: list[str] = field(default_factory=list)
    #: Everything that is neither lost nor settled must be shipped and settled again.
    data_lost: bool = False
    refused_queues: dict[str, str] = field(default_factory=dict)


class Source(Protocol):
    """For one thread. Any method may raise BrokerError, after which `join` comes first."""

    @property
    def connected(self) -> bool: ...

    @property
    def has_unsent_events(self) -> bool: ...

    def join(self, info: WorkerInfo, held: Sequence[Claim], unread: Sequence[Claim]) -> Joined:
        """Connect. `held` are not settled; `unread` are, but their owners may not know."""

    def exchange(self, turn: Turn) -> Answer: ...

    def add_events(self, events: list[Event]) -> None:
        """They go with the next exchange. The source adds those for final outcomes itself."""

    def listen(self, queues: Sequence[str]) -> int | None:
        """A descriptor that turns readable when there is news, such as work on `queues`, which may be none."""

    def heard(self) -> bool:
        """Call when that descriptor is readable. Returns whether an exchange is worth making."""

    def close(self) -> None: ...
