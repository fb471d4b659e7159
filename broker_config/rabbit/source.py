"""A worker's side of RabbitMQ.

A message is acknowledged only once its attempt has ended. One whose attempt runs elsewhere, as after a restart of
RabbitMQ, is kept without a slot until that attempt ends or loses its worker.
"""

import base64
import logging
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count

import amqp
import msgspec
from msgspec.structs import replace

from shunter.broker_config.broker import Broker
from shunter.broker_config.events import Event
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.messages import Kind, encode_chunk
from shunter.broker_config.rabbit.connection import Bulletin, Connection, set_aside_queue
from shunter.broker_config.rabbit.intake import Intake, Offer
from shunter.broker_config.rabbit.logbook import Entry, Logbook
from shunter.broker_config.rabbit.shelf import Piece
from shunter.broker_config.source import Answer, Claim, Joined, Turn
from shunter.sdk import Chunk, Outcome
from shunter.sdk.errors import BrokerError

_ID = re.compile(r"[!-~]{1,255}")
_MAX_TAKEN = 200
# How many attempts' output may be shipped before asking which of it has been read.
_MAX_UNCHECKED = 2000
logger = logging.getLogger("shunter.worker")


class RabbitSource:
    def __init__(self, broker: Broker, name: str, kinds: Mapping[str, Kind]) -> None:
        self._broker, self._name = broker, name
        self._once = {kind.name for kind in kinds.values() if not kind.redeliver}
        self._session = os.urandom(8).hex()
        self._logbook = Logbook(broker, name)
        self._intake, self._outlet = Intake(broker), Connection(broker)
        #: By attempt: the messages that this connection holds, and the entries that this worker has, or may have, won.
        self._offers: dict[str, Offer] = {}
        self._mine: dict[str, Entry] = {}
        self._foreign: set[str] = set()
        self._piece_numbers = count()
        self._unread_bytes: Counter[str] = Counter()

    @property
    def connected(self) -> bool:
        return self._intake.connection.is_open

    @property
    def has_unsent_events(self) -> bool:
        return bool(self._logbook.events)

    def add_events(self, events: list[Event]) -> None:
        self._logbook.events += events

    def join(self, info: WorkerInfo, held: Sequence[Claim], unread: Sequence[Claim]) -> Joined:
        with self._or_disconnect():
            # First, so that the lease holds for as long as RabbitMQ is away.
            self._logbook.renew(self._session)
            # An exchange that failed may have won some, which have not started, and let others go.
            started = {(claim.id, claim.delivery) for claim in held}
            self._put_back({key: False for key, mine in self._mine.items() if (key, mine.delivery) not in started})
            self._reassert()
            self._intake.open()
            self._outlet.drop()
            lost = [claim.id for claim in held if claim.id not in self._mine]
            return Joined(lost, refused_queues=self._refusals(info.queues))

    def exchange(self, turn: Turn) -> Answer:
        with self._or_disconnect():
            answer, bulletin = Answer(), Bulletin(self._session, info=turn.info, leaving=turn.leave)
            self._intake.connection.pump()
            if turn.info:
                self._logbook.renew(self._session)
                answer.refused_queues = self._refusals(turn.info.queues)
            self._ship(turn.output)
            bulletin.settled = self._settle(turn)
            self._put_back({claim.id: blame for claim, blame in turn.hand_back})
            self._logbook.change(self._logbook.read(turn.cancel), lambda old: old.cancelled() if old.waits else old)
            if turn.info:
                self._look_over(answer)
            self._claim(turn, answer)
            answer.read = [outcome.attempt for outcome in turn.settle]
            answer.congested = self._is_congested(recount=turn.info is not None)
            changed = [claim.id for claim in (*answer.claims, *(claim for claim, _ in turn.hand_back))]
            bulletin.changed = list({*changed, *turn.cancel, *(chunk.attempt for chunk in turn.output)})
            self._broadcast(bulletin)
            answer.more |= self._intake.has_arrivals
            return answer

    def listen(self, queues: Sequence[str]) -> int | None:
        return self._intake.connection.fileno()

    def heard(self) -> bool:
        with self._or_disconnect():
            self._intake.connection.pump()
        return self._intake.has_arrivals

    @contextmanager
    def _or_disconnect(self) -> Iterator[None]:
        """A worker that cannot reach the logbook must not sit on messages either."""
        try:
            yield
        except BrokerError:
            self._intake.connection.drop()
            self._offers.clear()
            raise

    def _refusals(self, queues: Sequence[str]) -> dict[str, str]:
        return {queue: reason for queue in queues if (reason := self._intake.connection.prepare(queue))}

    def _owns(self, entry: Entry) -> bool:
        return entry.state == "running" and entry.session == self._session

    def _may_retake(self, entry: Entry) -> bool:
        """Nobody else has started it since this worker's lease lapsed, or the backend lost data."""
        return entry.waits and entry.delivery <= self._mine[entry.id].delivery

    def _reassert(self) -> dict[str, Entry]:
        def decide(entry: Entry) -> Entry:
            return self._mine[entry.id] if self._may_retake(entry) else entry

        return self._logbook.change(self._logbook.read(self._mine), decide)

    def _look_over(self, answer: Answer) -> None:
        for attempt, entry in self._reassert().items():
            if not self._owns(entry):
                answer.lost.append(attempt)
                self._let_go(entry)
            elif entry.cancel:
                answer.cancelled.append(attempt)

    def _ship(self, chunks: Sequence[Chunk]) -> None:
        pieces = {
            Piece(chunk.attempt, chunk.delivery, next(self._piece_numbers), len(chunk.data)): encode_chunk(chunk)
            for chunk in chunks
            if chunk.attempt in self._mine and chunk.attempt not in self._foreign
        }
        if pieces:
            self._logbook.shelf.put_output(pieces)
        for piece in pieces:
            self._unread_bytes[piece.attempt] += piece.size

    def _is_congested(self, recount: bool) -> bool:
        limit = self._broker.output_limit
        if recount and (len(self._unread_bytes) > _MAX_UNCHECKED or self._unread_bytes.total() > limit):
            pieces = self._logbook.shelf.list_output(self._unread_bytes)
            self._unread_bytes.clear()
            for piece in pieces:
                self._unread_bytes[piece.attempt] += piece.size
        return self._unread_bytes.total() > limit

    def _settle(self, turn: Turn) -> list[str]:
        outcomes = {outcome.attempt: outcome for outcome in turn.settle}
        for claim, reason in turn.reject:
            self._set_aside(self._offers[claim.id], reason)
            why = f"its message was set aside: {reason}"
            outcomes[claim.id] = Outcome(claim.id, "failed", "not_started", why, worker=self._name)
        before = self._logbook.read(outcomes.keys() & self._mine.keys())
        for entry in before.values():
            if entry.outcome and entry.session == self._session:  # The reply to an earlier try was lost.
                self._logbook.announce(entry.outcome)

        def decide(entry: Entry) -> Entry:
            is_mine = self._owns(entry) or self._may_retake(entry)
            return self._mine[entry.id].ended(outcomes[entry.id]) if is_mine else entry

        after = self._logbook.change(before, decide)
        for entry in after.values():
            self._let_go(entry)
        return [entry.id for entry in after.values() if entry.session == self._session]

    def _put_back(self, blame: Mapping[str, bool]) -> None:
        def decide(entry: Entry) -> Entry:
            return entry.put_back(blame[entry.id], self._broker.max_redeliveries) if self._owns(entry) else entry

        for entry in self._logbook.change(self._logbook.read(blame), decide).values():
            self._let_go(entry)

    def _let_go(self, entry: Entry) -> None:
        self._mine.pop(entry.id, None)
        self._foreign.discard(entry.id)
        if offer := self._offers.pop(entry.id, None):
            (self._intake.acknowledge if entry.state == "ended" else self._intake.give_back)(offer)

    def _claim(self, turn: Turn, answer: Answer) -> None:
        queues = [queue for queue in turn.queues if turn.want and not self._intake.connection.prepare(queue)]
        kept = list(self._offers.keys() - self._mine.keys()) if turn.info else []
        answer.claims = self._start(kept, turn.want, turn.take_suspect, queues)
        offers, empty = self._intake.take(queues, min(turn.want - len(answer.claims), _MAX_TAKEN))
        take_suspect = turn.take_suspect and not any(self._is_suspect(claim.lost) for claim in answer.claims)
        answer.claims += self._start(self._sort_out(offers), len(offers), take_suspect, queues)
        has_room = len(answer.claims) < turn.want
        self._intake.watch(empty if has_room else ())
        answer.more = len(empty) < len(queues)

    def _sort_out(self, offers: list[Offer]) -> list[str]:
        """Keep one message for each attempt. Returns the attempts that are new here."""
        new = []
        for offer in offers:
            attempt = offer.headers.get("id")
            if not isinstance(attempt, str) or not _ID.fullmatch(attempt):
                logger.warning("set aside a message on the queue %r that is not a Celery task", offer.queue)
                self._set_aside(offer, "expected a Celery message of protocol 2, with an id in its headers")
                self._intake.acknowledge(offer)
            elif self._offers.setdefault(attempt, offer) is not offer:
                self._intake.acknowledge(offer)
            elif attempt not in self._mine:
                new.append(attempt)
        return new

    def _is_suspect(self, lost: int) -> bool:
        """A task that kills workers takes its neighbours with it. So on a last delivery, each worker runs one."""
        return lost >= max(2, self._broker.max_redeliveries)

    def _start(self, attempts: list[str], room: int, take_suspect: bool, queues: Sequence[str]) -> list[Claim]:
        chosen: dict[str, Entry] = {}
        for attempt, entry in self._logbook.reap(self._logbook.read(attempts)).items():
            offer = self._offers[attempt]
            # If the backend has lost data, the worker that had this message before may still be running it.
            in_doubt = entry.state == "unknown" and offer.message.delivery_info["redelivered"]
            if entry.state == "running" or (in_doubt and not self._logbook.steady):
                continue
            if entry.state == "ended" or len(chosen) >= room or offer.queue not in queues:
                self._let_go(entry)
            elif take_suspect or not self._is_suspect(entry.lost):
                take_suspect &= not self._is_suspect(entry.lost)
                chosen[attempt] = entry
        won = self._logbook.change(chosen, self._win)
        for entry in won.values():
            if not self._owns(entry):
                self._mine.pop(entry.id, None)
        return [self._as_claim(entry) for entry in won.values() if self._owns(entry)]

    def _win(self, entry: Entry) -> Entry:
        if not entry.waits:
            return entry
        once = str(self._offers[entry.id].headers.get("task")) in self._once
        delivery = max(int(time.time() * 1000), entry.delivery + 1)
        won = replace(entry, state="running", session=self._session, worker=self._name, delivery=delivery, once=once)
        # Before it is written, since the reply may be lost.
        self._mine[entry.id] = won
        return won

    def _as_claim(self, entry: Entry) -> Claim:
        offer = self._offers[entry.id]
        if "shunter" not in offer.headers:
            self._foreign.add(entry.id)
        envelope = {
            "headers": {"task": str(offer.headers.get("task"))},
            "properties": {"body_encoding": "base64"},
            "body": base64.b64encode(offer.message.body or b"").decode(),
        }
        message = msgspec.json.encode(envelope)
        return Claim(entry.id, entry.delivery, offer.queue, message, entry.lost, entry.id in self._foreign)

    def _set_aside(self, offer: Offer, reason: str) -> None:
        kept = {key: value for key, value in offer.message.properties.items() if key.startswith("content_")}
        headers = {key: value for key, value in offer.headers.items() if key not in ("CC", "BCC")}
        headers["set-aside"] = reason[:1000]
        body = offer.message.body or b""  # An empty one arrives as text.
        message = amqp.Message(body, application_headers=headers, timestamp=int(time.time()), **kept)
        self._open_outlet().deliver([(set_aside_queue(offer.queue), message)])

    def _open_outlet(self) -> Connection:
        if not self._outlet.is_open:
            self._outlet.open()
        return self._outlet

    def _broadcast(self, bulletin: Bulletin) -> None:
        events, self._logbook.events = self._logbook.events, []
        with suppress(BrokerError):
            self._open_outlet().pump()
            self._outlet.broadcast(events, bulletin if bulletin != Bulletin(self._session) else None)

    def close(self) -> None:
        self._intake.connection.close()
        self._outlet.close()
        self._logbook.close()
