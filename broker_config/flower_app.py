"""Stock Flower for one broker, with guards around it and our own counts of its queues."""

import asyncio
import logging
import signal
from typing import Any
from urllib.parse import urlsplit

from flower import urls as flower_urls
from flower.app import Flower
from flower.events import EventsState
from flower.inspector import Inspector
from flower.options import options as flower_options
from flower.views import BaseHandler
from tornado.web import HTTPError

from shunter.broker_config.broker import Broker
from shunter.broker_config.celery_app import make_app
from shunter.broker_config.listener import Listener, is_loopback
from shunter.broker_config.options.flower import FLOWER_BASIC_AUTH
from shunter.broker_config.settings import Settings
from shunter.broker_config.survey import survey

__all__ = ["Listener", "serve_flower"]
#: Whoever may look at tasks must not thereby be able to run any command on every worker.
_LEFT_OUT = {"TaskApply", "TaskAsyncApply", "TaskSend", "TaskAbort"}
#: The rest of what a worker says of its connection can hold a password, such as a Sentinel's.
_SAFE_BROKER_FIELDS = ("transport", "hostname", "port", "virtual_host", "userid", "heartbeat", "connect_timeout")
_FORGET_WORKERS_AFTER = 3600
logger = logging.getLogger("shunter.flower")


def serve_flower(settings: Settings, broker: Broker, listener: Listener) -> None:
    """Until SIGTERM or SIGINT. Call from the main thread."""
    listener.check(settings, FLOWER_BASIC_AUTH)
    survey(settings, broker, with_workers=False)  # A wrong address or password is an error now, not a log of retries.
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    app = _Flower(settings, broker, listener)
    with listener.explained():
        url = listener.url(app.start_http_server())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, app.stop)
    loop.call_soon(logger.info, "Flower ready: %s%s/ for %s", url, app.root, broker.address)
    app.start()


class _Guarded:
    """Goes before each of Flower's handlers.

    Without a password, stock Flower either turns its buttons off or lets any web page press them. Here they work, for
    Flower's own pages under a loopback name only.
    """

    application: Any
    request: Any
    current_user: Any
    unauthenticated_api = False

    def prepare(self) -> None:
        if self.application.options.basic_auth:
            if self.request.path != f"{self.application.root}/healthcheck" and not self.current_user:
                raise HTTPError(401)
        elif not is_loopback(self.request.host_name):
            raise HTTPError(403, "Without flower_basic_auth, Flower answers only as localhost or 127.0.0.1")

    def check_xsrf_cookie(self) -> None:
        site, origin = self.request.headers.get("Sec-Fetch-Site"), self.request.headers.get("Origin")
        if site != "same-origin" if site else origin and urlsplit(origin).netloc != self.request.host:
            raise HTTPError(403, "Only Flower's own pages may send this")

    def get_broker(self) -> Any:
        return self.application


class _Inspector(Inspector):  # type: ignore[misc]
    def _on_update(self, workername: str, method: str, response: Any) -> None:
        if method == "stats":
            holder = response.get("consumer") or response
            holder["broker"] = {
                key: value for key, value in holder.get("broker", {}).items() if key in _SAFE_BROKER_FIELDS
            }
        super()._on_update(workername, method, response)


class _State(EventsState):  # type: ignore[misc]
    """Stock Flower inspects only the workers that it finds at its start, and refuses to control any other."""

    flower: _Flower

    def event(self, event: dict[str, Any]) -> None:
        name = event["hostname"]
        if event["type"] in ("worker-online", "worker-heartbeat"):
            if event["type"] == "worker-online" or name not in self.flower.workers:
                self.flower.update_workers(name)
        elif event["type"].startswith("task-") and name not in self.workers and event["type"] != "task-received":
            # Whoever closes an attempt says so, and need not be a worker.
            super().event(event)
            self.workers.pop(name, None)
            self.counter.pop(name, None)
            return
        super().event(event)


class _Flower(Flower):  # type: ignore[misc]
    def __init__(self, settings: Settings, broker: Broker, listener: Listener) -> None:
        self._scope, self._broker = settings, broker
        self.root = f"/{listener.prefix}" if listener.prefix else ""
        self.broker_uri = repr(broker.address)
        chosen = {
            "address": listener.host,
            "port": listener.port,
            "url_prefix": listener.prefix or None,
            "basic_auth": listener.logins,
            "enable_events": False,  # Our workers always send them.
            "purge_offline_workers": _FORGET_WORKERS_AFTER,
            "tasks_columns": "name,uuid,args,state,result,received,runtime,worker",
            "format_task": _with_reason_as_result,
        }
        for name, value in chosen.items():
            setattr(flower_options, name, value)
        paths = {name: self.root + flower_urls.settings[name] for name in ("login_url", "static_url_prefix")}
        super().__init__(flower_options, make_app(settings, broker), **flower_urls.settings | paths)
        self.capp.set_default()  # Flower reads results through Celery's default app.
        self.wildcard_router.rules = [_guard(rule) for rule in self.wildcard_router.rules if _is_kept(rule)]
        self.inspector = _Inspector(self.io_loop, self.capp, flower_options.inspect_timeout / 1000)
        self.events.state = _State(
            max_workers_in_memory=flower_options.max_workers, max_tasks_in_memory=flower_options.max_tasks
        )
        self.events.state.flower = self
        for quiet in ("tornado.access", "flower.inspector"):
            logging.getLogger(quiet).setLevel(logging.ERROR)

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        """In place of Flower's own count, which misses queues that have no worker, and tasks under a lease."""
        known = [queue["name"] for worker in self.workers.values() for queue in worker.get("active_queues", [])]
        found = await asyncio.to_thread(survey, self._scope, self._broker, known)
        return [
            {
                "name": queue.name,
                "messages": queue.waiting,
                "messages_ready": queue.waiting,
                "messages_unacknowledged": queue.running,
                "consumers": len(queue.workers),
            }
            for queue in found.queues
        ]


def _with_reason_as_result(task: Any) -> Any:
    """One column says how each task ended, where stock Flower needs two."""
    task.result = task.result or task.exception
    return task


def _is_kept(rule: Any) -> bool:
    return rule.target.__name__ not in _LEFT_OUT


def _guard(rule: Any) -> Any:
    if issubclass(rule.target, BaseHandler):
        rule.target = type(rule.target.__name__, (_Guarded, rule.target), {})
    return rule
