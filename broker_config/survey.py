"""One look at a broker: its workers and its queues."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import msgspec

from shunter.broker_config.broker import Broker
from shunter.broker_config.fleet import WorkerInfo, decode_worker
from shunter.broker_config.link import Link
from shunter.broker_config.operate import Lookup, RedisLookup
from shunter.broker_config.settings import Settings

#: A worker that has missed this many heartbeats is not counted on.
_MISSED_HEARTBEATS = 4
#: How long a worker that died stays in view.
_LOST_FOR = 900


@dataclass
class WorkerStatus:
    name: str
    team: str | None
    #: up, draining, low on memory, silent (its lease is running out) or lost (its tasks were taken from it)
    state: str
    queues: list[str]
    slots: int
    #: By queue. For a lost worker, what it ran at the end.
    running: dict[str, int]
    #: Seconds since its last sign of life, and until its tasks go to others if it gives no further one.
    last_seen: float = 0.0
    lease_left: float | None = None

    @property
    def busy(self) -> int:
        return sum(self.running.values())

    @property
    def alive(self) -> bool:
        return self.state not in ("silent", "lost")


@dataclass
class QueueStatus:
    name: str
    team: str | None
    #: Without its password. For an executor with no broker, that executor's name.
    broker: str
    #: On the broker. `status` adds `backlog` to it: tasks that are ready, which their run has not sent yet.
    waiting: int = 0
    backlog: int = 0
    #: The part of the backlog whose runs have no owner. More workers would not start it.
    stranded: int = 0
    running: int = 0
    #: In seconds. None: nothing waits, or it cannot be known.
    oldest_wait: float | None = None
    paused: bool = False
    #: The workers that take its tasks now, and their slots.
    workers: list[str] = field(default_factory=list)
    slots: int = 0
    #: The broker's counters: outcomes by state, `redelivered`, and durations (`le:<seconds>`, `microseconds`).
    #: None where the broker keeps none.
    counters: dict[str, int] | None = None
    #: False: it has no broker, or that gave no answer, so its workers are unknown and its counts are the database's.
    surveyed: bool = True
    #: Why its tasks cannot start, with the remedy.
    problem: str | None = None


@dataclass
class Survey:
    workers: list[WorkerStatus] = field(default_factory=list)
    queues: list[QueueStatus] = field(default_factory=list)
    set_aside: int = 0
    #: Redis is at its maxmemory.
    full: bool = False
    #: What this kind of broker cannot tell.
    unknown: str | None = None


class _Lost(msgspec.Struct):
    info: str
    lease_end: float


@contextmanager
def visit(broker: Broker, announces: bool = False) -> Iterator[Link]:
    """A short connection to a Redis broker. Only one that ends attempts needs the result backend."""
    with closing(Link(broker if announces else replace(broker, results=None), "shunter")) as link:
        link.connect()
        yield link


@contextmanager
def look_up(broker: Broker) -> Iterator[Lookup]:
    if broker.address.is_redis:
        with visit(broker) as link:
            yield RedisLookup(link)
    else:
        from shunter.broker_config.rabbit.operate import RabbitLookup

        with closing(RabbitLookup(broker)) as lookup:
            yield lookup


def survey(settings: Settings, broker: Broker, queues: Iterable[str] = (), with_workers: bool = True) -> Survey:
    """`queues` are looked at even if the broker has never heard of them. Raises BrokerError."""
    if broker.address.is_redis:
        found = _survey_redis(broker, list(queues))
    else:
        from shunter.broker_config.rabbit.operate import survey_rabbit

        found = survey_rabbit(broker, list(queues), with_workers)
    found.workers.sort(key=lambda worker: worker.name)
    found.queues.sort(key=lambda queue: queue.name)
    by_name = {queue.name: queue for queue in found.queues}
    for worker in found.workers:
        for name, count in worker.running.items():
            if name in by_name and worker.state != "lost":
                by_name[name].running += count
        for name in worker.queues:
            if name in by_name and worker.state == "up":
                by_name[name].workers.append(worker.name)
                by_name[name].slots += worker.slots
    return found


def worker_status(info: WorkerInfo) -> WorkerStatus:
    return WorkerStatus(info.name, info.team, info.holding_back or "up", info.queues, info.slots, dict(info.running))


def _survey_redis(broker: Broker, queues: list[str]) -> Survey:
    with visit(broker) as link:
        workers, rows, lost, set_aside, full = link.call("survey", {"queues": queues})
        now = link.now
    found = Survey(set_aside=set_aside, full=bool(full))
    for text, lease_end, running in workers:
        worker = _timed(broker, decode_worker(text), (lease_end - now) / 1000)
        worker.running = +Counter({queue.decode(): count for queue, count in running})
        found.workers.append(worker)
    for entry in (msgspec.json.decode(text, type=_Lost) for text in lost):
        worker = _timed(broker, decode_worker(entry.info), (entry.lease_end - now) / 1000)
        is_news = worker.last_seen < _LOST_FOR and all(other.name != worker.name for other in found.workers)
        if is_news and worker.team == broker.team:
            found.workers.append(replace(worker, state="lost", lease_left=None))
    for name, waiting, since, paused, counters in rows:
        queue = QueueStatus(name.decode(), broker.team, repr(broker.address), waiting, paused=bool(paused))
        queue.oldest_wait = max(0, now - since) / 1000 if since else None
        queue.counters = {key.decode(): int(count) for key, count in zip(counters[::2], counters[1::2], strict=True)}
        found.queues.append(queue)
    return found


def _timed(broker: Broker, info: WorkerInfo, lease_left: float) -> WorkerStatus:
    worker = worker_status(info)
    worker.last_seen, worker.lease_left = round(max(0.0, broker.lease - lease_left), 3), max(0.0, lease_left)
    if worker.last_seen > _MISSED_HEARTBEATS * broker.heartbeat:
        worker.state = "silent"
    return worker
