"""What an operator does to one queue of a Redis broker, or asks about one attempt."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from shunter.broker_config.link import Link, decode_outcome
from shunter.broker_config.messages import decode_chunk
from shunter.sdk import Chunk, Outcome

CHUNKS_AT_ONCE = 16


@dataclass
class Trace:
    """An attempt as the broker knows it."""

    #: queued, running or done
    state: str
    #: The last that had it.
    worker: str | None
    #: How often it lost its worker.
    lost: int
    outcome: Outcome | None
    #: Messages before it on its queue. None: the broker cannot tell.
    ahead: int | None


@dataclass
class SetAside:
    queue: str
    team: str | None
    at: float
    reason: str
    bytes: int
    id: str | None
    message: str | None


def _act(link: Link, action: str, **request: Any) -> Any:
    return link.call("operate", {"action": action, **request})[0]


def set_paused(link: Link, queue: str, paused: bool) -> bool:
    """Returns whether that changed anything."""
    return bool(_act(link, "pause" if paused else "resume", queue=queue))


def purge(link: Link, queue: str) -> int:
    """Each attempt ends as cancelled. In short steps, so that the broker goes on serving others."""
    total, more = 0, True
    while more or link.has_riders:
        purged, more = _act(link, "purge", queue=queue)
        total += purged
    return total


class Lookup(Protocol):
    """Reads what a broker holds of an attempt, and changes nothing."""

    def trace(self, attempt: str) -> Trace | None: ...

    def peek_output(self, attempt: str, start: int) -> Iterator[tuple[list[Chunk], int]]:
        """Unread output, a few chunks at a time, each time with the `start` that would carry on from there."""


class RedisLookup:
    def __init__(self, link: Link) -> None:
        self._link = link

    def trace(self, attempt: str) -> Trace | None:
        state, worker, lost, outcome, ahead = _act(self._link, "trace", attempt=attempt)
        if state is None:
            return None
        return Trace(state.decode(), worker and worker.decode(), lost, outcome and decode_outcome(outcome), ahead)

    def peek_output(self, attempt: str, start: int) -> Iterator[tuple[list[Chunk], int]]:
        while True:
            chunks, start = _act(self._link, "peek", attempt=attempt, start=start, count=CHUNKS_AT_ONCE)
            if not chunks:
                return
            yield [decode_chunk(attempt, chunk) for chunk in chunks], start


def set_aside(link: Link, with_messages: bool) -> list[SetAside]:
    """Newest first."""
    found = []
    for raw_note, size, raw_id, raw_message in _act(link, "set_aside", with_messages=with_messages):
        note = json.loads(raw_note)
        message = None if raw_message is None else raw_message.decode(errors="backslashreplace")
        name = raw_id and raw_id.decode()
        found.append(SetAside(note["queue"], link.broker.team, note["at"] / 1000, note["reason"], size, name, message))
    return found
