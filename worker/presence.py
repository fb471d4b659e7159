"""The files by which commands on a worker's own host find it. They count only while the worker holds their lock."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from shunter.broker_config.locks import HeldFile, read_if_held
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError
from shunter.worker import system

_RECORD_BYTES = 1024


class Presence:
    def __init__(self, settings: Settings, name: str, pid_file: Path | None) -> None:
        self._identity = {"name": name, "team": settings.team, "pid": os.getpid(), "pid_space": system.pid_space()}
        folder = settings.state_dir("workers")
        for path in folder.glob("*.json"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - 3600 and read_if_held(path) is None:
                    path.unlink()
        path = folder / f"{quote(f'{settings.team or str()}={name}', safe='@=')[:200]}.json"
        self._files = [
            _hold(path, self._record("starting"), f"a worker named {name} already runs here. Give another -H.")
        ]
        if pid_file:
            self._files.append(
                _hold(pid_file, f"{os.getpid()}\n", f"a running worker holds {pid_file}. Give another --pid.")
            )

    def update(self, problem: str | None) -> None:
        """`problem` is why the worker cannot consume, if it cannot."""
        with suppress(OSError):  # A full disk must not stop the worker.
            self._files[0].write(self._record(problem))

    def _record(self, problem: str | None) -> str:
        # Padded, so that a reader never finds the end of a longer record after a shorter one.
        return json.dumps({**self._identity, "at": time.time(), "problem": problem}).ljust(_RECORD_BYTES)

    def release(self) -> None:
        for file in self._files:
            file.release()


def _hold(path: Path, text: str, taken: str) -> HeldFile:
    try:
        return HeldFile(path, text)
    except BlockingIOError:
        raise ShunterError(taken) from None
    except OSError as error:
        raise ShunterError(f"cannot write {path}: {error.strerror}.") from None


def local_workers(settings: Settings) -> list[dict[str, Any]]:
    """The live workers of every team that use this home and whose pids mean something here."""
    texts = (read_if_held(path) for path in sorted(settings.state_dir("workers").glob("*.json")))
    records = [json.loads(text) for text in texts if text]
    return [record for record in records if record["pid_space"] == system.pid_space()]
