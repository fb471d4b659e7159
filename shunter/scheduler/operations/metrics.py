"""Prometheus metrics. The brokers keep the counts, so one exporter serves a whole fleet and may restart at any time."""

import base64
import hmac
import logging
import re
import signal
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from prometheus_client import CollectorRegistry, Metric, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from shunter.broker_config.listener import Listener, is_loopback
from shunter.broker_config.survey import QueueStatus
from shunter.scheduler import states
from shunter.scheduler.operations.status import Status
from shunter.scheduler.operations.watcher import Watcher

#: Those of lua/common.lua.
BUCKETS = ("0.01", "0.1", "1", "10", "60", "600", "3600", "+Inf")
_BY_QUEUE = ("team", "queue")
_WORKER_STATES = ("up", "draining", "low on memory", "silent", "lost")
_GAUGES: dict[str, tuple[str, Callable[[QueueStatus], float]]] = {
    "waiting": ("Tasks that could start, whether or not their run has sent them yet.", lambda queue: queue.waiting),
    "stranded": ("Waiting tasks that will not be sent until their run is resumed.", lambda queue: queue.stranded),
    "running": ("Tasks that run now.", lambda queue: queue.running),
    "oldest_wait_seconds": ("How long the oldest waiting task has waited.", lambda queue: queue.oldest_wait or 0),
    "workers": ("Workers that take the queue's tasks.", lambda queue: len(queue.workers)),
    "slots": ("The slots of those workers.", lambda queue: queue.slots),
    "paused": ("1 while the queue is paused.", lambda queue: queue.paused),
}
logger = logging.getLogger("shunter.metrics")


def families(status: Status) -> Iterator[Metric]:
    """A queue whose broker gave no answer has no samples, rather than wrong ones."""
    queues = {(queue.team or "", queue.name): queue for queue in status.queues if queue.surveyed}
    for name, (meaning, read) in _GAUGES.items():
        yield _gauge(f"queue_{name}", meaning, _BY_QUEUE, ((labels, read(queue)) for labels, queue in queues.items()))
    yield from _counters({labels: queue.counters for labels, queue in queues.items() if queue.counters is not None})
    brokers = {(broker.team or "", broker.address or ""): broker for broker in status.brokers}
    up = ((labels, not broker.error) for labels, broker in brokers.items())
    yield _gauge("broker_up", "1 if the broker answered.", ("team", "broker"), up)
    aside = ((labels, broker.set_aside) for labels, broker in brokers.items() if not broker.error)
    yield _gauge("broker_set_aside", "Messages that could not be run.", ("team", "broker"), aside)
    workers = Counter((worker.team or "", worker.state) for worker in status.workers)
    keys = sorted(
        {(team, state) for (team, _), broker in brokers.items() if not broker.error for state in _WORKER_STATES}
    )
    yield _gauge("workers", "Workers by state.", ("team", "state"), ((key, workers[key]) for key in keys))
    stuck = Counter((run.team or "",) for run in status.runs if run.state == states.RUNNING and not run.owner)
    yield _gauge("runs_without_owner", "Unfinished runs that nothing drives.", ("team",), stuck.items())
    yield _gauge("up", "1 if the database and every broker answered.", (), [((), status.complete)])


def _gauge(
    name: str, meaning: str, labels: tuple[str, ...], samples: Iterable[tuple[tuple[str, ...], float]]
) -> Metric:
    family = GaugeMetricFamily(f"shunter_{name}", meaning, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _counters(queues: dict[tuple[str, str], dict[str, int]]) -> list[Metric]:
    outcomes = CounterMetricFamily("shunter_attempts", "Attempts that have ended.", labels=(*_BY_QUEUE, "state"))
    again = CounterMetricFamily(
        "shunter_redeliveries", "Attempts sent again after losing their worker.", labels=_BY_QUEUE
    )
    durations = HistogramMetricFamily("shunter_attempt_duration_seconds", "How long attempts ran.", labels=_BY_QUEUE)
    for labels, counters in queues.items():
        for state in (states.SUCCESS, states.FAILED, states.CANCELLED):
            outcomes.add_metric((*labels, state), counters.get(state, 0))
        again.add_metric(labels, counters.get("redelivered", 0))
        sums = accumulate(counters.get(f"le:{limit.lstrip('+').lower()}", 0) for limit in BUCKETS)
        buckets = [(limit, count) for limit, count in zip(BUCKETS, sums, strict=True)]
        durations.add_metric(labels, buckets, counters.get("microseconds", 0) / 1e6)
    return [outcomes, again, durations]


class _Fleet(Collector):
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._one_at_a_time = threading.Lock()

    def collect(self) -> Iterator[Metric]:
        with self._one_at_a_time:
            return families(self._watcher.look(recent=0))


def registry_of(watcher: Watcher) -> CollectorRegistry:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Fleet(watcher))
    return registry


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


def serve_metrics(registry: CollectorRegistry, listener: Listener) -> None:
    """Until SIGTERM or SIGINT. Call from the main thread."""
    expose = make_wsgi_app(registry)
    accepted = [b"Basic " + base64.b64encode(login.encode()) for login in listener.logins]

    def app(environ: dict[str, Any], respond: Any) -> Any:
        given = environ.get("HTTP_AUTHORIZATION", "").encode("latin-1")
        if environ["PATH_INFO"] == "/healthcheck":
            respond("200 OK", [])
        elif accepted and not any(hmac.compare_digest(given, each) for each in accepted):
            respond("401 Unauthorized", [("WWW-Authenticate", 'Basic realm="shunter"')])
        elif not accepted and not is_loopback(re.sub(r":\d+$", "", environ.get("HTTP_HOST", "localhost"))):
            respond("403 Forbidden", [])
        else:
            return expose(environ, respond)
        return []

    class Server(ThreadingMixIn, WSGIServer):
        address_family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
        daemon_threads = True

    with listener.explained():
        server = make_server(listener.host, listener.port, app, Server, _Handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server, suppress(KeyboardInterrupt):
        logger.info("metrics ready: %s/metrics", listener.url(server.server_port))
        server.serve_forever()
