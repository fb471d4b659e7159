"""The log of a command that keeps running, such as a worker. It goes to stderr, as text or as JSON."""

import json
import logging
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime
from queue import Full, Queue

from shunter.broker_config.options.operations import LOG_FORMAT
from shunter.broker_config.settings import Settings
from shunter.cli.terminal import plain

_BACKLOG = 10_000
_PATIENCE_AT_EXIT = 2.0


class _Stderr(logging.Handler):
    """Writes from a thread of its own: a stalled reader must not stop the thread that renews a lease."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: Queue[bytes | threading.Event] = Queue(_BACKLOG)
        self._dropped = 0
        threading.Thread(target=self._write, name="shunter-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._dropped:
                self._put(logging.makeLogRecord({"levelname": "WARNING", "msg": f"{self._dropped} lines were dropped"}))
                self._dropped = 0
            self._put(record)
        except Full:
            self._dropped += 1
        except Exception:
            self.handleError(record)

    def _put(self, record: logging.LogRecord) -> None:
        self._lines.put_nowait(f"{self.format(record)}\n".encode(errors="backslashreplace"))

    def flush(self) -> None:
        written = threading.Event()
        with suppress(Full):
            self._lines.put_nowait(written)
            written.wait(_PATIENCE_AT_EXIT)

    def _write(self) -> None:
        while line := self._lines.get():
            if isinstance(line, threading.Event):
                line.set()
                continue
            with suppress(OSError):
                while line:
                    line = line[os.write(2, line) :]


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # On one line, so that a task cannot forge an entry.
        return plain(super().formatMessage(record)).replace("\n", "\\n").replace("\r", "\\r")


class _Json(logging.Formatter):
    def __init__(self, team: str | None) -> None:
        super().__init__()
        self._team = team

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "team": self._team,
            "message": record.getMessage(),
        }
        return json.dumps(entry | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def start_logging(settings: Settings) -> None:
    handler = _Stderr()
    text = _Text("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json(settings.team) if settings.get(LOG_FORMAT) == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("shunter").setLevel(logging.INFO)
