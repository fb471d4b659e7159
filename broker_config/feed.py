"""An executor's side of a Redis broker: publish, cancel, and read the news of its own attempts."""

import os
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shunter.broker_config.broker import Broker
from shunter.broker_config.fleet import WorkerInfo, decode_worker
from shunter.broker_config.link import Link, decode_outcome, explain_refusal
from shunter.broker_config.messages import Kind, decode_chunk, encode_message, priority_band
from shunter.sdk import Attempt, Chunk, Outcome, Started

_PUBLISH_BYTES = 8 << 20
# A request that is older than this is refused. Records outlast it, so it can never send a finished attempt again.
_REQUEST_LIFE_MS = 30_000


@dataclass(slots=True, eq=False)
class Sent:
    """An attempt whose outcome has not arrived."""

    attempt: Attempt
    kind: Kind
    queue: str
    #: Its latest known start, and the latest that was reported.
    delivery: int = 0
    reported: int = 0
    #: It was in a request to publish, so the broker may have it.
    offered: bool = False
    #: It had started when the broker lost it, which counts as a lost delivery.
    lost: int = 0
    cancelled: bool = False


@dataclass(slots=True)
class Request:
    publish: Sequence[Sent] = ()
    #: Follow these if the broker knows them.
    find: Sequence[Sent] = ()
    #: Each with whether we follow it.
    cancel: Sequence[tuple[Sent, bool]] = ()
    #: Attempts with the count of their chunks that are stored, and attempts whose outcomes are.
    output_read: Sequence[tuple[str, int]] = ()
    retire: Sequence[str] = ()
    #: How many bytes of news we can take.
    budget: int = 0
    chores: bool = False
    #: With the chores: end those of these whose messages have gone from their queues.
    audit: Sequence[str] = ()


@dataclass(slots=True)
class News:
    #: How many of the attempts to publish were dealt with.
    published: int = 0
    started: list[Started] = field(default_factory=list)
    output: list[Chunk] = field(default_factory=list)
    ended: list[Outcome] = field(default_factory=list)
    output_read: list[tuple[str, int]] = field(default_factory=list)
    more: bool = False
    unknown: list[str] = field(default_factory=list)
    #: Redis is at maxmemory, and nothing was published.
    full: bool = False
    workers: list[WorkerInfo] | None = None


class Feed:
    def __init__(self, broker: Broker) -> None:
        self.link = Link(broker, f"shunter-{os.getpid()}@{socket.gethostname()}")
        self._reader = os.urandom(8).hex()

    def listen(self) -> int | None:
        return self.link.listen([f"reader:{self._reader}"])

    def exchange(self, request: Request) -> News:
        messages = _encode_some(request.publish)
        publish = request.publish[: len(messages)]
        arguments = {
            "reader": self._reader,
            "deadline": self.link.now + _REQUEST_LIFE_MS,
            "publish": [
                (
                    s.attempt.id,
                    s.attempt.fence,
                    s.queue,
                    priority_band(s.attempt.task.priority),
                    s.lost,
                    s.kind.redeliver,
                )
                for s in publish
            ],
            "find": [(sent.attempt.id, sent.attempt.fence, sent.delivery) for sent in request.find],
            "cancel": [(sent.attempt.id, sent.attempt.fence, follow) for sent, follow in request.cancel],
            "output_read": request.output_read,
            "retire": request.retire,
            "budget": request.budget,
            "chores": request.chores,
            "audit": request.audit,
        }
        blobs = messages + [encode_message(sent.kind, sent.attempt, sent.queue) for sent, _ in request.cancel]
        rows, more, unknown, refusals, full, workers = self.link.call("own", arguments, blobs)
        news = News(published=0 if full else len(publish), more=bool(more), full=bool(full))
        for raw_id, worker, delivery, outcome, chunks, upto in rows:
            if outcome:
                news.ended.append(decode_outcome(outcome))
            elif worker:
                news.started.append(Started(raw_id.decode(), worker.decode(), delivery))
            if chunks:
                news.output += [decode_chunk(raw_id.decode(), chunk) for chunk in chunks]
                news.output_read.append((raw_id.decode(), upto))
        for raw_id, queue, code in refusals:
            reason = explain_refusal(self.link.broker, queue.decode(), code)
            news.ended.append(Outcome(raw_id.decode(), "failed", "not_started", reason))
        news.unknown = [raw_id.decode() for raw_id in unknown]
        news.workers = None if workers is None else [decode_worker(worker) for worker in workers]
        return news


def _encode_some(attempts: Iterable[Sent]) -> list[bytes]:
    messages, size = [], 0
    for sent in attempts:
        messages.append(encode_message(sent.kind, sent.attempt, sent.queue))
        if (size := size + len(messages[-1])) > _PUBLISH_BYTES:
            break
    return messages
