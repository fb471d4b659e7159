"""Spread triggers over host processes, so that a bad one cannot harm the rest.

The built-in triggers share one host, and a bundle's own share another. A class that blocks, or that was in a host when
it died, is moved to a host of its own.
"""

import json
import logging
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from shunter.broker_config.options.dags import BLOCK_TIMEOUT
from shunter.broker_config.settings import Settings
from shunter.bundles import load_bundles
from shunter.plugins import plugins_folder
from shunter.scheduler.database import storable
from shunter.sdk.errors import ShunterError
from shunter.sdk.outcome import Wait
from shunter.worker.environment import task_environment

_BUILT_IN = ("shunter.sdk.triggers.DateTimeTrigger", "shunter.sdk.triggers.FileTrigger")
_MAX_DEATHS = 3
_FETCH_PAUSE = 10.0
_LEAST_PATIENCE = 10.0
log = logging.getLogger(__name__)


class Code(NamedTuple):
    """Which modules a host may import."""

    bundle: str
    version: str | None
    #: Where the bundle has no versions, it keeps the edits of one Dag file apart.
    edition: int


@dataclass(slots=True)
class Trigger:
    key: str
    wait: Wait
    code: Code
    #: Its class, task and run, for messages.
    label: str
    host: _Host | None = None
    deaths: int = 0
    warned: bool = False


class Ending(NamedTuple):
    key: str
    event: bytes | None
    error: str | None


class _Host:
    """Its process is started, fed and heard by threads, so that none of that can hold up the triggerer."""

    def __init__(self, place: tuple[Code | None, str | None], launch: Callable[[_Host], None]) -> None:
        self.place = place
        self.keys: set[str] = set()
        self.orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.socket, self.far_end = socket.socketpair()
        self.closed = threading.Event()
        self.heard_at: float | None = None
        threading.Thread(target=launch, args=(self,), name="shunter-host", daemon=True).start()
        threading.Thread(target=self._feed, name="shunter-host-feed", daemon=True).start()

    def order(self, verb: str, key: str, wait: Wait | None = None) -> None:
        self.orders.put(msgspec.json.encode([verb, key, wait]) + b"\n")

    def _feed(self) -> None:
        with suppress(OSError):
            for order in iter(self.orders.get, b""):
                self.socket.sendall(order)

    def close(self) -> None:
        self.closed.set()
        self.orders.put(b"")
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class TriggerHosts:
    def __init__(self, settings: Settings, wake: Callable[[], None]) -> None:
        self.triggers: dict[str, Trigger] = {}
        #: For the caller to store, and then to clear.
        self.endings: list[Ending] = []
        self._wake, self._bundles = wake, load_bundles(settings)
        self._environment, self._plugins = task_environment(settings), str(plugins_folder(settings))
        self._block_timeout = settings.get(BLOCK_TIMEOUT)
        self._hosts: dict[tuple[Code | None, str | None], _Host] = {}
        self._apart: set[tuple[Code, str | None]] = set()
        self._heard: queue.SimpleQueue[tuple[_Host, str, str, Any]] = queue.SimpleQueue()

    def start(self, trigger: Trigger) -> None:
        self.triggers[trigger.key] = trigger
        kind = trigger.wait.trigger
        place = (None if kind in _BUILT_IN else trigger.code, kind if (trigger.code, kind) in self._apart else None)
        trigger.host = self._hosts.get(place) or self._hosts.setdefault(place, _Host(place, self._run_host))
        trigger.host.keys.add(trigger.key)
        trigger.host.order("start", trigger.key, trigger.wait)

    def stop(self, key: str) -> None:
        if host := self.triggers.pop(key).host:
            host.keys.discard(key)
            host.order("stop", key)

    def listen(self) -> None:
        for _ in range(self._heard.qsize()):
            host, verb, key, detail = self._heard.get()
            if host.closed.is_set():
                continue
            if verb == "died":
                self._on_death(host, detail)
            elif key in host.keys and verb == "blocks":
                self._on_block(host, self.triggers[key], detail)
            elif verb == "imports":
                self._on_slow_import(host, key, detail)
            elif key in host.keys:
                self._end(
                    self.triggers[key], *((msgspec.json.encode(detail), None) if verb == "fired" else (None, detail))
                )
        for host in list(self._hosts.values()):
            if not host.keys and host.place[0]:
                self._restart(host)
            elif host.heard_at and time.monotonic() > host.heard_at + max(self._block_timeout, _LEAST_PATIENCE):
                self._on_death(host, "stopped answering")

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()

    def _end(self, trigger: Trigger, event: bytes | None, problem: str | None) -> None:
        if problem:
            log.error("%s %s", trigger.label, problem)
            problem = storable(f"its trigger {trigger.wait.class_name} {problem}")
        self.stop(trigger.key)
        self.endings.append(Ending(trigger.key, event, problem))

    def _on_block(self, host: _Host, trigger: Trigger, seconds: float) -> None:
        if not trigger.warned:
            trigger.warned = True
            log.warning("%s blocks the event loop. Use await, or asyncio.to_thread.", trigger.label)
        if seconds >= self._block_timeout:
            self._end(trigger, None, f"blocked for {self._block_timeout:g} s without an await")
            self._restart(host)
        elif host.place[0] and any(self.triggers[key].wait.trigger != trigger.wait.trigger for key in host.keys):
            self._apart.add((trigger.code, trigger.wait.trigger))
            self._restart(host)

    def _on_slow_import(self, host: _Host, key: str, seconds: float) -> None:
        """Other imports wait for it, even once its own trigger has been stopped."""
        if seconds >= self._block_timeout:
            if key in host.keys:
                trigger = self.triggers[key]
                self._apart.add((trigger.code, trigger.wait.trigger))
                self._end(trigger, None, f"took more than {self._block_timeout:g} s to import")
            self._restart(host)

    def _on_death(self, host: _Host, how: str) -> None:
        log.warning("a process with %d trigger(s) %s. They are started again.", len(host.keys), how)
        for trigger in [self.triggers[key] for key in host.keys if host.place[0]]:
            self._apart.add((trigger.code, trigger.wait.trigger))
            trigger.deaths += 1
            if trigger.deaths >= _MAX_DEATHS:
                self._end(trigger, None, f"was tried {_MAX_DEATHS} times, and each time its process {how}")
        self._restart(host)

    def _restart(self, host: _Host) -> None:
        del self._hosts[host.place]
        host.close()
        for key in host.keys:
            self.start(self.triggers[key])

    def _run_host(self, host: _Host) -> None:
        with host.socket, host.far_end:
            root = self._fetch(host)
            if host.closed.is_set():
                return
            argv = [
                sys.executable,
                "-P",
                "-m",
                "shunter.scheduler.dags.trigger_host",
                str(host.far_end.fileno()),
                root,
                self._plugins,
            ]
            try:
                process = subprocess.Popen(
                    argv,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    pass_fds=[host.far_end.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                host.closed.wait(_FETCH_PAUSE)
                self._heard.put((host, "died", "", f"could not start ({error.strerror})"))
                return
            host.far_end.close()
            with suppress(OSError, ValueError), host.socket.makefile("rb") as lines:
                for line in lines:
                    verb, key, detail = json.loads(line)
                    host.heard_at = time.monotonic()
                    if verb != "alive":
                        self._heard.put((host, verb, key, detail))
                        self._wake()
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            code = process.wait()
            self._heard.put(
                (host, "died", "", f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}")
            )

    def _fetch(self, host: _Host) -> str:
        """Its triggers wait for as long as the bundle cannot be had."""
        while (code := host.place[0]) and not host.closed.is_set():
            try:
                if code.bundle not in self._bundles:
                    raise ShunterError("it is not in this host's dag_bundle_config_list")
                return str(self._bundles[code.bundle].fetch(code.version))
            except Exception as error:
                log.error("triggers wait for the bundle %s: %s", code.bundle, error)
                host.closed.wait(_FETCH_PAUSE)
        return ""
