"""The log of a command that keeps running, such as a worker. It goes to stderr, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

from shunter.broker_config.options.operations import LOG_FORMAT
from shunter.broker_config.settings import Settings
from shunter.cli.terminal import plain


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


def start_logging(settings: Settings | None = None) -> None:
    settings = settings or Settings.load()
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json(settings.team) if settings.get(LOG_FORMAT) == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("shunter").setLevel(logging.INFO)
