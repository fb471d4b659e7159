"""The log of a command that keeps running, such as a worker. It goes to stderr."""

import logging

from shunter.cli.terminal import plain


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # On one line, so that a task cannot forge an entry.
        return plain(super().formatMessage(record)).replace("\n", "\\n").replace("\r", "\\r")


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("shunter").setLevel(logging.INFO)
