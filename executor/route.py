"""The way from a CeleryExecutor to one broker: a thread, and the orders that wait for it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from shunter.broker_config.broker import Broker
from shunter.broker_config.feed import Sent
from shunter.broker_config.waker import Waker
from shunter.executor.base import Executor, Report
from shunter.executor.lookout import Lookout
from shunter.sdk.errors import BrokerError

_RETRY_PAUSE = 0.5
_CLOSING_PATIENCE = 10.0


class Route(ABC):
    """Only `check` and `join` block. A subclass calls this `__init__` last, since it starts the thread."""

    def __init__(self, executor: Executor, broker: Broker) -> None:
        self._executor, self._broker = executor, broker
        self._lookout = Lookout(broker)
        self._waker = Waker()
        self._orders: deque[Callable[[], None]] = deque()
        self._closing = False
        self._thread = executor.start_thread(self._run, "shunter-route")

    @abstractmethod
    def check(self, queues: Collection[str]) -> None: ...

    @abstractmethod
    def publish(self, batch: list[Sent]) -> None: ...

    @abstractmethod
    def adopt(self, batch: list[Sent]) -> None: ...

    @abstractmethod
    def cancel(self, batch: list[Sent]) -> None: ...

    @abstractmethod
    def release(self, batch: list[Sent]) -> None: ...

    @abstractmethod
    def dismiss(self, batch: list[Sent]) -> None: ...

    @abstractmethod
    def _run(self) -> None: ...

    def slots(self, queue: str) -> int:
        return self._lookout.slots[queue]

    def close(self) -> None:
        """Start to send what is left, and then to stop."""
        self._soon(partial(setattr, self, "_closing", True))

    def join(self) -> None:
        self._thread.join(_CLOSING_PATIENCE)

    def _soon(self, order: Callable[[], None]) -> None:
        self._orders.append(order)
        self._waker.wake()

    def _obey(self) -> None:
        while self._orders:
            self._orders.popleft()()


class Outages:
    """Tells the user when a server is away, and when it is back."""

    def __init__(self, executor: Executor, server: str) -> None:
        self._executor, self._server = executor, server
        self.failures = 0

    @property
    def away(self) -> bool:
        return self.failures > 1

    def failed(self, error: BrokerError) -> float:
        """Returns how long to pause. The first retry is at once and unannounced: often only a connection was lost."""
        self.failures += 1
        if self.failures == 2:
            self._executor.report(Report(notices=[f"{error} No task is lost meanwhile: still trying."]))
        return _RETRY_PAUSE if self.away else 0.0

    def answered(self) -> None:
        if self.away:
            self._executor.report(Report(notices=[f"{self._server} is back."]))
        self.failures = 0
