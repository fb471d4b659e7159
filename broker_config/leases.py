"""A worker's side of a Redis broker: one lease, renewed by every exchange, covers all that it holds."""

import logging
import os
from collections.abc import Mapping, Sequence

import msgspec

from shunter.broker_config.broker import Broker
from shunter.broker_config.events import Event
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.link import Link
from shunter.broker_config.messages import Kind, encode_chunk, result_record
from shunter.broker_config.source import Answer, Claim, Joined, Turn
from shunter.sdk import Outcome

_encode = msgspec.json.Encoder().encode
logger = logging.getLogger("shunter.worker")


class Leases:
    def __init__(self, broker: Broker, name: str, kinds: Mapping[str, Kind]) -> None:
        self._link = Link(broker, name)
        self._session = {"session": os.urandom(8).hex(), "name": name, "turn": 0}
        self._turn = 0
        self._once = {kind.name: True for kind in kinds.values() if not kind.redeliver}
        self._joined_epoch = 0
        self._woken_by = ""
        self._unconfirmed: Sequence[Outcome] = ()

    @property
    def connected(self) -> bool:
        return self._link.connected

    @property
    def has_unsent_events(self) -> bool:
        return self._link.has_riders

    def add_events(self, events: list[Event]) -> None:
        self._link.events += events

    def join(self, info: WorkerInfo, held: Sequence[Claim], unread: Sequence[Claim]) -> Joined:
        refused = self._link.connect(info.queues)
        data_lost = self._joined_epoch not in (0, self._link.epoch)
        claims = [*held, *unread] if data_lost else held
        self._turn += 1
        self._session["turn"] = self._turn
        request = {
            **self._session,
            "info": _encode(info).decode(),
            "data_lost": data_lost,
            "held": [(c.id, c.delivery, c.queue, c.origin, c.lost, c.foreign, c.once) for c in claims],
        }
        lost, settled = self._link.call("join", request, [claim.message for claim in claims])
        self._joined_epoch = self._link.epoch
        joined = Joined(_texts(lost), _texts(settled), data_lost, refused)
        self._link.announce([each for each in self._unconfirmed if each.attempt in joined.settled], recorded=True)
        self._unconfirmed = ()
        return joined

    def exchange(self, turn: Turn) -> Answer:
        with_records = self._link.broker.results is None
        request = {
            **self._session,
            "queues": turn.queues if turn.want or self._woken_by else (),
            "want": turn.want,
            "take_suspect": turn.take_suspect,
            "woken_by": self._woken_by,
            "once": self._once,
            "output": [(chunk.attempt, chunk.delivery) for chunk in turn.output],
            "with_output": turn.with_output,
            "output_limit": self._link.broker.output_limit,
            "settle": [(each.attempt, each.delivery, each.state, each.duration) for each in turn.settle],
            "with_records": with_records,
            "hand_back": [(claim.id, claim.delivery, blame) for claim, blame in turn.hand_back],
            "reject": [(claim.id, claim.delivery, reason) for claim, reason in turn.reject],
            "cancel": turn.cancel,
            "leave": turn.leave,
        }
        if turn.info:
            request |= {"info": _encode(turn.info).decode(), "reserve": turn.info.queues}
        blobs = [encode_chunk(chunk) for chunk in turn.output]
        for outcome in turn.settle:
            blobs.append(_encode(outcome))
            if with_records:
                blobs.append(_encode(result_record(outcome)))
        self._woken_by, self._unconfirmed = "", turn.settle
        reply = self._link.call("work", request, blobs)
        claims, more, refused, notices, congested, unheard, refusals, unreadable = reply
        self._unconfirmed = ()
        answer = Answer(more=bool(more), lost=_texts(refused), congested=bool(congested), unheard=_texts(unheard))
        self._link.announce([each for each in turn.settle if each.attempt not in answer.lost], recorded=True)
        answer.claims = [
            Claim(attempt.decode(), delivery, queue.decode(), message, lost, bool(foreign), origin=origin.decode())
            for attempt, delivery, queue, origin, lost, foreign, message in claims
        ]
        heard = {"x": answer.cancelled, "l": answer.lost, "r": answer.read}
        for notice in _texts(notices):
            heard[notice[0]].append(notice[1:])
        answer.refused_queues = self._link.refusals(refusals)
        if unreadable:
            logger.warning("set aside %d message(s) that this worker cannot read", unreadable)
        return answer

    def listen(self, queues: Sequence[str]) -> int | None:
        # A wait that is already under way cannot be taken back, so its ring must still be heard and passed on.
        return self._link.listen([f"queue:{queue}" for queue in queues]) if queues else self._link.bell_fileno

    def heard(self) -> bool:
        self._woken_by = (self._link.heard() or "").removeprefix("queue:")
        return bool(self._woken_by)

    def close(self) -> None:
        self._link.close()


def _texts(items: list[bytes]) -> list[str]:
    return [item.decode() for item in items]
