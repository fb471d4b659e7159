"""The thread that serves one RabbitMQ broker for a CeleryExecutor.

Messages go to RabbitMQ; starts, output, outcomes and cancels go through the logbook. Each half works while the other
is away. The logbook lets an attempt start only once, so in any doubt its message is simply sent again.
"""

import os
import socket
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from msgspec.structs import replace

from shunter.broker_config.broker import Broker
from shunter.broker_config.feed import Sent
from shunter.broker_config.link import GRACE
from shunter.broker_config.messages import decode_chunk
from shunter.broker_config.rabbit.connection import Connection
from shunter.broker_config.rabbit.dispatch import Dispatch
from shunter.broker_config.rabbit.logbook import Entry, Logbook
from shunter.broker_config.rabbit.shelf import Piece, check_shelf
from shunter.executor.base import Executor, Report, cancelled_unstarted
from shunter.executor.route import Outages, Route
from shunter.sdk import Outcome, Started
from shunter.sdk.errors import BrokerError, ShunterError

_BATCH = 1000
_OUTPUT_BUDGET = 4 << 20
# Bulletins can be lost, so now and then every entry is read.
_FULL_POLL = 5.0
_PAUSE = 0.02


@dataclass(slots=True)
class _Followed:
    sent: Sent
    #: Since when its message should have been on its queue. None: it runs, or has not been sent.
    queued_at: float | None = None
    running: bool = False
    #: Output that was reported, and is still on the shelf.
    shown: set[Piece] = field(default_factory=set)


@dataclass
class _Half:
    """RabbitMQ or the result backend."""

    outages: Outages
    step: Callable[[], None]
    not_before: float = 0.0


class RabbitRoute(Route):
    def __init__(self, executor: Executor, broker: Broker) -> None:
        self._dispatch = Dispatch(broker)
        self._logbook = Logbook(broker, f"shunter-{os.getpid()}@{socket.gethostname()}")
        self._rabbit = _Half(Outages(executor, f"RabbitMQ at {broker.address}"), self._talk_to_rabbit)
        self._backend = _Half(Outages(executor, f"The result backend {broker.results}"), self._talk_to_backend)
        #: Every attempt without an outcome. The next five say what is still to be done, for some of them.
        self._followed: dict[str, _Followed] = {}
        self._to_publish: dict[str, Sent] = {}
        self._to_record: set[str] = set()
        self._to_find: set[str] = set()
        self._to_read: set[str] = set()
        self._to_cancel: set[str] = set()
        self._to_drop: list[Piece] = []
        self._empty_since: dict[str, float] = {}
        self._next_look = self._next_poll = self._next_full_poll = 0.0
        super().__init__(executor, broker)

    def check(self, queues: Collection[str]) -> None:
        with closing(Connection(self._broker)) as connection:
            connection.open()
            for reason in filter(None, map(connection.prepare, queues)):
                raise ShunterError(reason)
        check_shelf(self._broker)

    def publish(self, batch: list[Sent]) -> None:
        self._soon(lambda: self._to_publish.update(self._follow(batch)))

    def adopt(self, batch: list[Sent]) -> None:
        self._soon(lambda: self._to_find.update(self._follow(batch)))

    def cancel(self, batch: list[Sent]) -> None:
        self._soon(partial(self._cancel, batch))

    def release(self, batch: list[Sent]) -> None:
        self._soon(partial(self._forget, [sent.attempt.id for sent in batch]))

    dismiss = release

    def _follow(self, batch: list[Sent]) -> dict[str, Sent]:
        new = {sent.attempt.id: sent for sent in batch if sent.attempt.id not in self._followed}
        self._followed |= {attempt: _Followed(sent) for attempt, sent in new.items()}
        return new

    def _forget(self, attempts: Iterable[str]) -> None:
        for attempt in attempts:
            self._followed.pop(attempt, None)
            self._to_publish.pop(attempt, None)
            for step in (self._to_record, self._to_find, self._to_read):
                step.discard(attempt)

    def _cancel(self, batch: list[Sent]) -> None:
        unsent = []
        for attempt in (sent.attempt.id for sent in batch):
            sent = self._to_publish.pop(attempt, None)
            if sent and not sent.offered:
                unsent.append(sent.attempt)
            else:
                self._to_cancel.add(attempt)
        self._forget(attempt.id for attempt in unsent)
        self._executor.report(Report(ended=cancelled_unstarted(unsent)))

    def _run(self) -> None:
        with closing(self._waker), closing(self._logbook), closing(self._dispatch):
            while not self._closing or any(not half.outages.away for half in self._halves_with_work()):
                self._wait()
                for half in (self._rabbit, self._backend):
                    self._try(half)

    def _halves_with_work(self) -> list[_Half]:
        for_rabbit = self._to_publish or self._logbook.events
        for_backend = self._to_record or self._to_find or self._to_cancel or self._to_drop
        return [half for half, work in ((self._rabbit, for_rabbit), (self._backend, for_backend)) if work]

    def _wait(self) -> None:
        now = time.monotonic()
        due = [half.not_before for half in self._halves_with_work()]
        if self._to_read or self._dispatch.changed:
            due.append(max(self._backend.not_before, 0 if self._executor.room else now + _PAUSE))
        self._waker.wait(min([*due, now + self._broker.heartbeat / 2]) - now, self._dispatch.connection.fileno())
        self._obey()

    def _try(self, half: _Half) -> None:
        if time.monotonic() < half.not_before:
            return
        try:
            half.step()
        except BrokerError as error:
            half.not_before = time.monotonic() + half.outages.failed(error)
        else:
            half.outages.answered()

    def _talk_to_rabbit(self) -> None:
        connection = self._dispatch.connection
        if not connection.is_open:
            if not (self._followed or self._logbook.events):
                return
            if self._dispatch.open():
                self._send_again(each for each in self._followed.values() if each.queued_at)
            self._next_full_poll = 0.0
        connection.pump()
        if batch := list(islice(self._to_publish.values(), _BATCH)):
            self._publish(batch)
        events, self._logbook.events = self._logbook.events, []
        connection.broadcast(events)
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + self._broker.heartbeat
            self._look_around()

    def _publish(self, batch: list[Sent]) -> None:
        for sent in batch:
            sent.offered = True
        refused = self._dispatch.publish(batch)
        for sent in batch:
            del self._to_publish[sent.attempt.id]
            self._followed[sent.attempt.id].queued_at = time.monotonic()
            self._to_record.add(sent.attempt.id)
        failed = [Outcome(s.attempt.id, "failed", "not_started", refused[s.queue]) for s in batch if s.queue in refused]
        self._forget(outcome.attempt for outcome in failed)
        self._executor.report(Report(ended=failed))

    def _send_again(self, followed: Iterable[_Followed]) -> None:
        lost, reason = [], f"RabbitMQ at {self._broker.address} has lost it"
        for sent in [each.sent for each in followed]:
            sent.offered = True
            if sent.kind.refereed:
                lost.append(Outcome(sent.attempt.id, "failed", "not_started", reason))
            else:
                self._to_publish[sent.attempt.id] = sent
        self._forget(outcome.attempt for outcome in lost)
        self._executor.report(Report(ended=lost))

    def _look_around(self) -> None:
        """Name queues with no worker, and replace messages that were purged or have expired."""
        now = time.monotonic()
        queues = {each.sent.queue for each in self._followed.values() if each.queued_at}
        # Another result backend shows itself by its effect: see `_outcome_elsewhere`.
        ours = self._broker.results_fingerprint
        workers = [replace(worker, results=ours) for worker in self._dispatch.workers()]
        self._executor.report(Report(notices=self._lookout.update(workers, queues)))
        in_touch = not self._backend.outages.failures
        empty = [queue for queue in queues if in_touch and not self._dispatch.connection.depth(queue)]
        self._empty_since = {queue: self._empty_since.get(queue, now) for queue in empty}
        # A refereed attempt may be with a stock worker, which writes no entry.
        self._send_again(
            each
            for each in self._followed.values()
            if each.queued_at
            and not each.sent.kind.refereed
            and now > max(each.queued_at, self._empty_since.get(each.sent.queue, now)) + GRACE
        )

    def _talk_to_backend(self) -> None:
        logbook, now = self._logbook, time.monotonic()
        self._to_read |= self._dispatch.changed & self._followed.keys()
        self._dispatch.changed.clear()
        self._dispatch.settled = {key: who for key, who in self._dispatch.settled.items() if key in self._followed}
        if self._backend.outages.failures:
            logbook.read(["check"])
        if self._to_cancel:
            logbook.change(logbook.read(self._to_cancel), Entry.cancelled)
            self._to_read |= self._to_cancel & self._followed.keys()
            self._to_cancel.clear()
        # So that a later owner knows that they were sent.
        logbook.change({attempt: Entry(attempt) for attempt in self._to_record}, _as_queued)
        self._to_record.clear()
        self._find()
        if self._to_drop:
            logbook.shelf.drop_output(self._to_drop)
            for piece in self._to_drop:
                if followed := self._followed.get(piece.attempt):
                    followed.shown.discard(piece)
            self._to_drop = []
        if now >= self._next_poll:
            self._poll(now)
        if self._to_read and self._executor.room:
            self._read(list(islice(self._to_read, _BATCH)))

    def _find(self) -> None:
        for attempt, entry in self._logbook.read(self._to_find).items():
            if entry.state == "unknown" and not self._followed[attempt].sent.kind.refereed:
                self._send_again([self._followed[attempt]])
            else:
                self._followed[attempt].queued_at = time.monotonic()
                self._to_read.add(attempt)
        self._to_find.clear()

    def _poll(self, now: float) -> None:
        running = [attempt for attempt, each in self._followed.items() if each.running]
        self._logbook.reap(self._logbook.read(running))
        self._to_read.update(running)
        self._next_poll = now + self._broker.heartbeat
        if now >= self._next_full_poll:
            self._to_read.update(attempt for attempt, each in self._followed.items() if each.queued_at)
            self._next_full_poll = now + _FULL_POLL

    def _read(self, attempts: list[str]) -> None:
        # Entries first: all of an attempt's output is on the shelf before its entry says that it has ended.
        entries = self._logbook.read(attempts)
        pieces, unfinished = self._new_output([attempt for attempt, entry in entries.items() if entry.delivery])
        output = self._logbook.shelf.get_output(pieces) if pieces else {}
        report = Report(output=[decode_chunk(piece.attempt, output[piece]) for piece in pieces if piece in output])
        for piece in pieces:
            self._followed[piece.attempt].shown.add(piece)
        if pieces:
            report.receipts.append(partial(self._soon, lambda: self._to_drop.extend(pieces)))
        for entry in entries.values():
            self._note_state(entry, report)
            if entry.id not in unfinished and (outcome := entry.outcome or self._outcome_elsewhere(entry)):
                report.ended.append(outcome)
        self._to_read -= entries.keys() - unfinished
        self._forget(outcome.attempt for outcome in report.ended)
        self._executor.report(report)

    def _new_output(self, attempts: list[str]) -> tuple[list[Piece], set[str]]:
        """As much as there is room for, and the attempts that have more."""
        budget, pieces, unfinished = min(self._executor.room, _OUTPUT_BUDGET), [], set()
        for piece in sorted(self._logbook.shelf.list_output(attempts) if attempts else ()):
            if piece in self._followed[piece.attempt].shown:
                continue
            if budget > 0:
                pieces.append(piece)
                budget -= piece.size
            else:
                unfinished.add(piece.attempt)
        return pieces, unfinished

    def _note_state(self, entry: Entry, report: Report) -> None:
        followed = self._followed[entry.id]
        if entry.state == "running":
            followed.running, followed.queued_at = True, None
            if followed.sent.reported != entry.delivery:
                followed.sent.reported = entry.delivery
                report.started.append(Started(entry.id, str(entry.worker), entry.delivery))
        elif followed.running:
            followed.running, followed.queued_at = False, time.monotonic()

    def _outcome_elsewhere(self, entry: Entry) -> Outcome | None:
        """A worker says that it has settled an attempt which, by our logbook, has not started."""
        worker = self._dispatch.settled.get(entry.id)
        if worker is None or not entry.waits:
            return None
        reason = (
            f"it ran on {worker}, but its outcome is not in {self._broker.results}. Either that worker has another "
            "result_backend, or this one has lost data. Give workers and submitters the same one."
        )
        return Outcome(entry.id, "failed", "worker_lost", reason)


def _as_queued(entry: Entry) -> Entry:
    return replace(entry, state="queued") if entry.state == "unknown" else entry
