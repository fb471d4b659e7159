"""The worker as Celery sees it: heartbeat events and remote control, in a thread of their own.

Celery's loop stops whenever it reconnects, so it is given no part in claiming, running or settling tasks.
"""

import logging
import sys
import threading
import time
from types import SimpleNamespace
from typing import Any

from celery import signals
from celery.concurrency.base import BasePool
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from kombu import Queue

from shunter.broker_config.broker import Broker
from shunter.broker_config.celery_app import make_app
from shunter.broker_config.settings import Settings
from shunter.worker import remote_control
from shunter.worker.engine import Engine

_PATIENCE = 2.0
_RECONNECT_PAUSE = 0.3


class _Slots(BasePool):  # type: ignore[misc]
    """A pool with no processes of its own: it shows and changes the engine's slots."""

    engine: Engine

    @property
    def num_processes(self) -> int:
        return self.engine.plan.slots

    def _get_info(self) -> dict[str, Any]:
        pids = [held.job.pid for held in list(self.engine.held.values()) if held.job.pid]
        return {
            "implementation": "shunter: a process per task",
            "max-concurrency": self.num_processes,
            "processes": pids,
        }


class _Listener(Consumer):  # type: ignore[misc]
    """A consumer that takes no task from kombu."""

    def loop_args(self) -> tuple[Any, ...]:
        listener, connection, _, *rest = super().loop_args()
        return listener, connection, SimpleNamespace(consume=lambda: None), *rest

    def update_strategies(self) -> None:
        """They would build Celery's tracer, which connects to the result backend."""

    def on_close(self) -> None:
        state.active_requests.clear()  # They are only there to be counted, and Celery would take them for its own.
        super().on_close()

    def ensure_connected(self, connection: Any) -> Any:
        # Celery's own pauses grow to 30 s, and the engine has already said that the broker is away.
        if self.restart_count:
            time.sleep(_RECONNECT_PAUSE)  # Celery logs a traceback if it restarts five times in a second.
        self.first_connection_attempt = False
        return connection.ensure_connection(interval_start=1, interval_step=0, callback=state.maybe_shutdown)


class CelerySide:
    def __init__(self, settings: Settings, broker: Broker, engine: Engine) -> None:
        self._engine = engine
        app = make_app(settings, broker)
        # None is declared here: the engine's source does that, in its own way.
        app.conf.task_queues = [Queue(engine.plan.queues[0], no_declare=True)]
        app.conf.task_default_queue = engine.plan.queues[0]
        app.conf.worker_enable_remote_control = engine.plan.remote_control
        # RabbitMQ keeps a worker's control queue locked until it has given up on the last connection.
        app.conf.broker_heartbeat = 5
        app.conf.worker_detect_quorum_queues = False
        logging.getLogger("celery").setLevel(logging.ERROR)
        logging.getLogger("kombu").setLevel(logging.ERROR)
        remote_control.register(engine, settings, broker)
        signals.heartbeat_sent.connect(self._show_load, weak=False)
        self._controller = WorkController(
            app,
            hostname=engine.plan.name,
            concurrency=engine.plan.slots,
            pool_cls=_Slots,
            consumer_cls=_Listener,
            without_mingle=True,
            without_gossip=True,
        )
        self._controller.pool.engine = engine
        self._thread = threading.Thread(target=self._controller.start, name="shunter-celery", daemon=True)
        self._thread.start()

    def _show_load(self, **_: Any) -> None:
        """Celery's heartbeat and `stats` read these."""
        state.active_requests.clear()
        state.active_requests.update(list(self._engine.held.values()))
        for name, count in dict(self._engine.started).items():
            state.total_count[name] = count
        state.all_total_count[0] = state.total_count.total()

    def reconnect(self) -> None:
        """The engine lost its connection. Celery's may be dead too, and would not notice while it only listens."""
        self._controller.hub.call_soon(_drop_connection)

    def stop(self) -> None:
        state.should_stop = 0
        self._controller.hub.call_soon(lambda: None)  # Wakes it, to look at that.
        self._thread.join(_PATIENCE)


def _drop_connection() -> None:
    # Celery also calls this as it clears up after an error of its own, and is then about to reconnect anyway.
    if state.should_stop is None and sys.exception() is None:
        raise ConnectionResetError("the broker was away")
