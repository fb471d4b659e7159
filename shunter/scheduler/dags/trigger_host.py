"""A process that runs triggers in one asyncio loop. It has no credentials, and ends with its triggerer.

Both ways, a message is a JSON list on a line: a verb, a trigger's key, and a detail.
"""

import asyncio
import inspect
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import aclosing
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shunter.sdk.channel import MAX_MESSAGE_BYTES
from shunter.sdk.dag_file import import_dag_file, module_name, use_bundle
from shunter.sdk.errors import ShunterError
from shunter.sdk.triggers import TriggerEvent
from shunter.sdk.values import check_json

_SAMPLE = 0.25
_BLOCKS_AFTER = 1.0


class Host:
    def __init__(self, triggerer: socket.socket, root: str, plugins: str) -> None:
        self._triggerer, self._root, self._plugins = triggerer, root, plugins
        self._loop = asyncio.new_event_loop()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._sending, self._importing = threading.Lock(), threading.Lock()
        self._classes: dict[str, Any] = {}
        #: The trigger whose class is being imported, and since when.
        self._loading: tuple[str, float] | None = None
        if root:
            use_bundle(root)

    def run(self) -> None:
        for work in (self._take_orders, self._watch):
            threading.Thread(target=work, daemon=True).start()
        self._loop.run_forever()

    def _say(self, verb: str, key: str = "", detail: Any = None) -> None:
        line = json.dumps([verb, key, detail]).encode() + b"\n"
        if len(line) > MAX_MESSAGE_BYTES:
            raise ShunterError(f"an event may take {MAX_MESSAGE_BYTES >> 20} MiB as JSON, found {len(line):,} bytes")
        with self._sending:
            self._triggerer.sendall(line)

    def _take_orders(self) -> None:
        try:
            for line in self._triggerer.makefile("rb"):
                self._loop.call_soon_threadsafe(self._obey, *json.loads(line))
        finally:
            os.killpg(0, signal.SIGKILL)

    def _obey(self, verb: str, key: str, wait: Any) -> None:
        if verb == "start":
            self._running[key] = self._loop.create_task(self._fire(key, wait), name=key)
        elif task := self._running.pop(key, None):
            task.cancel()

    async def _fire(self, key: str, wait: dict[str, Any]) -> None:
        try:
            # An import may take seconds, which the other triggers must not feel.
            kind = self._classes.get(wait["trigger"]) or await asyncio.to_thread(
                self._load, key, wait["trigger"], wait["file"]
            )
            event = await _first_event(kind(**wait["arguments"]))
            check_json(event, "its event")
            self._say("fired", key, True if event is None else event)
        except BaseException as error:
            if self._running.get(key) is asyncio.current_task():  # Or else it was stopped.
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = (
                    ""
                    if isinstance(error, ShunterError)
                    else f" ({os.path.basename(frame.filename)}, line {frame.lineno})"
                )
                self._say("failed", key, f"raised {type(error).__name__}: {str(error)[:500]}{place}")
        if self._running.get(key) is asyncio.current_task():
            del self._running[key]

    def _load(self, key: str, name: str, file: str | None) -> Any:
        with self._importing:
            self._loading = key, time.monotonic()
            try:
                if name not in self._classes:
                    self._classes[name] = self._import(name, file)
                return self._classes[name]
            finally:
                self._loading = None

    def _import(self, name: str, file: str | None) -> Any:
        if file and module_name(file) not in sys.modules:
            import_dag_file(self._root, file)
        named = self._root and not file and _load_plugins(self._plugins).find_type("trigger_types", name)
        return named or resolve_name(name)

    def _watch(self) -> None:
        """Name the trigger that keeps the loop to itself. The triggerer also learns that this process is alive."""
        while True:
            answered = threading.Event()
            self._loop.call_soon_threadsafe(answered.set)
            suspect, since = None, 0.0
            while not answered.wait(_SAMPLE):
                if (current := asyncio.current_task(self._loop)) is not suspect:
                    suspect, since = current, time.monotonic() - _SAMPLE
                elif suspect and (blocked := time.monotonic() - since) >= _BLOCKS_AFTER:
                    self._say("blocks", suspect.get_name(), blocked)
            if self._root and (loading := self._loading):
                self._say("imports", loading[0], time.monotonic() - loading[1])
            self._say("alive")
            time.sleep(2 * _SAMPLE)


@cache
def _load_plugins(folder: str) -> Any:
    from shunter.plugins import Plugins

    return Plugins(Path(folder))


async def _first_event(trigger: Any) -> Any:
    events = trigger.run()
    if not inspect.isasyncgen(events):
        raise ShunterError("expected run to be an `async def` that yields a TriggerEvent")
    async with aclosing(events):
        async for event in events:
            return event.payload if isinstance(event, TriggerEvent) else event
    raise ShunterError("it ended without yielding an event")


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    Host(socket.socket(fileno=int(sys.argv[1])), *sys.argv[2:]).run()
