"""CeleryExecutor: attempts as Celery messages, each broker served by a thread of its own."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.feed import Sent
from shunter.broker_config.messages import Kind
from shunter.broker_config.options import core
from shunter.broker_config.settings import Settings
from shunter.executor.base import Executor
from shunter.executor.redis_route import RedisRoute
from shunter.executor.route import Route
from shunter.sdk import Attempt


class CeleryExecutor(Executor):
    supports_multi_team = True

    def __init__(self, settings: Settings, kind: Kind | None = None) -> None:
        super().__init__(settings)
        self._kind = kind or Kind()
        self._brokers = Brokers(settings)
        self._default_queue = settings.get(core.DEFAULT_QUEUE)
        self._routes: dict[Broker, Route] = {}
        self._by_queue: dict[str, Route] = {}

    def check(self, queues: Collection[str]) -> None:
        groups = defaultdict(list)
        for queue in queues:
            groups[self._route(queue)].append(queue)
        for route, names in groups.items():
            route.check(names)

    def submit(self, attempts: Sequence[Attempt]) -> None:
        for route, batch in self._by_route(attempts).items():
            route.publish(batch)

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        for route, batch in self._by_route(attempts).items():
            route.cancel(batch)

    def adopt(self, attempts: Sequence[Attempt], started: Mapping[str, int]) -> None:
        for route, batch in self._by_route(attempts).items():
            for sent in batch:
                sent.delivery = started.get(sent.attempt.id, 0)
            route.adopt(batch)

    def release(self, attempts: Sequence[Attempt]) -> None:
        for route, batch in self._by_route(attempts).items():
            route.release(batch)

    def dismiss(self, attempts: Sequence[Attempt]) -> None:
        """These ended where the broker cannot see it, as on a stock worker. Forget them, with no outcome."""
        for route, batch in self._by_route(attempts).items():
            route.dismiss(batch)

    def slots(self, queue: str) -> int:
        return self._route(queue).slots(queue)

    def shutdown(self) -> None:
        for route in self._routes.values():
            route.close()
        for route in self._routes.values():
            route.join()

    def _by_route(self, attempts: Sequence[Attempt]) -> dict[Route, list[Sent]]:
        groups = defaultdict(list)
        for attempt in attempts:
            queue = attempt.task.queue or self._default_queue
            groups[self._by_queue.get(queue) or self._route(queue)].append(Sent(attempt, self._kind, queue))
        return groups

    def _route(self, queue: str) -> Route:
        if queue not in self._by_queue:
            broker = self._brokers.for_queue(queue)
            if broker not in self._routes:
                self._routes[broker] = self._open_route(broker)
            self._by_queue[queue] = self._routes[broker]
        return self._by_queue[queue]

    def _open_route(self, broker: Broker) -> Route:
        if broker.address.is_redis:
            return RedisRoute(self, broker)
        from shunter.executor.rabbit_route import RabbitRoute

        return RabbitRoute(self, broker)
