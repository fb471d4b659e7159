"""The interface that every executor has."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import ClassVar, Self

from shunter.broker_config.settings import Settings
from shunter.sdk import Attempt, Chunk, Outcome, Started

_INBOX_BYTES = 16 << 20


@dataclass(slots=True)
class Report:
    """What happened since the last report. An attempt's output comes no later than its outcome."""

    started: list[Started] = field(default_factory=list)
    output: list[Chunk] = field(default_factory=list)
    ended: list[Outcome] = field(default_factory=list)
    #: Sentences for the user, such as that a queue has no worker.
    notices: list[str] = field(default_factory=list)
    receipts: list[Callable[[], None]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.started or self.output or self.ended or self.notices or self.receipts)

    def extend(self, later: Report) -> None:
        self.started += later.started
        self.output += later.output
        self.ended += later.ended
        self.notices += later.notices
        self.receipts += later.receipts

    def acknowledge(self) -> None:
        """Call once the report is safely stored. Until then, whoever adopts its attempts gets it again."""
        for receipt in self.receipts:
            receipt()


class Executor(ABC):
    """Only `check`, `outcomes` and `shutdown` may block. An executor passes on its news with `report`."""

    #: Whether it reads its settings from `self.settings` alone, so that each team can have an instance.
    supports_multi_team: ClassVar[bool] = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        #: Called, from any thread, when `outcomes` has something to return.
        self.on_news: Callable[[], None] = lambda: None
        self._inbox = Report()
        self._inbox_bytes = 0
        self._inbox_filled = threading.Condition()
        self._crash: BaseException | None = None

    def check(self, queues: Collection[str]) -> None:  # noqa: B027 (optional)
        """Raise ShunterError if attempts could not be sent to these queues now."""

    @abstractmethod
    def submit(self, attempts: Sequence[Attempt]) -> None:
        """Each gets exactly one outcome. One that is already under way is ignored."""

    @abstractmethod
    def cancel(self, attempts: Sequence[Attempt]) -> None:
        """Each ends as cancelled, unless it has already ended."""

    @abstractmethod
    def adopt(self, attempts: Sequence[Attempt], started: Mapping[str, int]) -> None:
        """Take over attempts whose owner is gone, and run again those that went with it.

        `started` has the last known delivery of those that had started, by id.
        """

    def release(self, attempts: Sequence[Attempt]) -> None:
        """These have a new owner, who will adopt them. Those that it cannot reach from there must be stopped."""
        self.cancel(attempts)

    def lost_for_good(self, attempt: Attempt, restarts: int) -> Outcome | None:
        """Asked before a started attempt is adopted. An outcome ends it instead: it may be what kills its owners."""
        return None

    def slots(self, queue: str) -> int:
        """How many of this queue's attempts can run at once, as far as is known."""
        return 0

    @abstractmethod
    def shutdown(self) -> None:
        """Let go of everything. Attempts that can be adopted run on; the others are killed."""

    def outcomes(self, timeout: float | None = 0) -> Report:
        """The news, after waiting up to `timeout` seconds for some."""
        with self._inbox_filled:
            if timeout != 0:
                self._inbox_filled.wait_for(lambda: self._inbox or self._crash, timeout)
            if self._crash and not self._inbox:
                raise self._crash
            report, self._inbox, self._inbox_bytes = self._inbox, Report(), 0
        return report

    def report(self, news: Report) -> None:
        """For subclasses, from any thread."""
        if news:
            with self._inbox_filled:
                self._inbox.extend(news)
                self._inbox_bytes += sum(len(chunk.data) for chunk in news.output)
                self._inbox_filled.notify_all()
            self.on_news()

    @property
    def room(self) -> int:
        """How many more bytes of output may be reported before some are read."""
        return max(0, _INBOX_BYTES - self._inbox_bytes)

    def start_thread(self, work: Callable[[], None], name: str) -> threading.Thread:
        """A thread whose crash is raised by `outcomes`, so that no run waits on it for ever."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                with self._inbox_filled:
                    self._crash = error
                    self._inbox_filled.notify_all()
                self.on_news()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.shutdown()


def cancelled_unstarted(attempts: Iterable[Attempt]) -> list[Outcome]:
    return [Outcome(attempt.id, "cancelled", "cancelled", "cancelled before it started") for attempt in attempts]
