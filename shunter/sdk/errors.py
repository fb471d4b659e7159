"""Errors that are meant for people: what was expected, what was found, what to do."""

from collections.abc import Iterable


class ShunterError(Exception):
    """Bad usage, settings or input. The command line prints the message alone and exits with 2."""


class NotFound(ShunterError):
    """What was named does not exist, or is not the caller's to see."""


class BrokerError(ShunterError):
    """A broker or result backend cannot be used just now. The message never holds a password."""


class TaskFailed(Exception):
    """A task ended without success."""

    def __init__(self, reason: str, exit_code: int | None = None, stdout: str = "", stderr: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.exit_code = exit_code
        self.stdout = stdout
        self.stderr = stderr


def suggest(found: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, with a leading space, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(found.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def quote(value: object, limit: int = 80) -> str:
    """A user's value, escaped and short enough for a message."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
