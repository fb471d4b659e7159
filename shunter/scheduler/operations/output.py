"""Read tasks' output from the log store and, while a run has no owner to store it, from the broker."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

import sqlalchemy as sql

from shunter.broker_config.link import decode_outcome
from shunter.broker_config.survey import look_up
from shunter.scheduler import logs, states
from shunter.scheduler.database import Record
from shunter.scheduler.installation import Installation
from shunter.scheduler.operations import backlog
from shunter.scheduler.operations.fleet import broker_of
from shunter.scheduler.operations.wording import counted
from shunter.scheduler.tables import attempts, output, tasks
from shunter.sdk import Chunk
from shunter.sdk.errors import BrokerError, ShunterError
from shunter.sdk.outcome import STREAMS, Stream

_POLL = 0.2
_PAGE = 1000
#: A follower looks again only at tasks that ended at most this long before the latest that it has seen.
_OVERLAP = 5.0


@dataclass
class Passage:
    """Bytes of one stream, as they were written, with a line wherever some were cut."""

    task: str
    attempt: int
    #: Differs for each start of the attempt: it starts again when its worker is lost.
    delivery: int
    stream: Stream
    #: Read these before asking for the next passage.
    pieces: Iterator[bytes]


@dataclass
class _Position:
    """How far one attempt has been read: by delivery and stream, and in the broker's list of chunks."""

    number: int
    stored: dict[tuple[int, Stream], int] = field(default_factory=dict)
    shown: dict[tuple[int, Stream], int] = field(default_factory=dict)
    peeked: int = 0


def read_output(
    installation: Installation, run: int, task: str | None = None, attempt: int | None = None, follow: bool = False
) -> Iterator[Passage | str]:
    """Of one task or of all, each from its latest attempt unless one is named. A `str` is a remark of our own.

    With `follow` it goes on, through further attempts, until the tasks have ended.
    """
    seq = None
    if task is not None:
        row = backlog.read_task(installation.database, run, task)
        if attempt and attempt > row.attempts and not (follow and row.state in states.UNFINISHED):
            raise ShunterError(f"task {row.name} has had {counted(row.attempts, 'attempt')}, so there is no {attempt}.")
        seq = row.seq
    return _Reader(installation, run, seq, attempt).read(follow)


class _Reader:
    def __init__(self, installation: Installation, run: int, seq: int | None, attempt: int | None) -> None:
        self._installation, self._database = installation, installation.database
        self._run = backlog.read_run(self._database, run)
        self._seq, self._attempt = seq, attempt
        self._ours = (tasks.c.run_id == run) & (sql.true() if seq is None else tasks.c.seq == seq)
        self._positions: dict[int, _Position] = {}
        self._done = bytearray()
        self._latest_end = 0.0
        self._abandoned = self._first_round = True
        #: Whether a task of a run with no owner is still on its way.
        self._more_to_come = False
        self._remarks: set[str] = set()

    def read(self, follow: bool) -> Iterator[Passage | str]:
        while True:
            began = time.process_time()
            self._run = backlog.read_run(self._database, self._run.id)
            self._abandoned = backlog.is_abandoned(self._run)
            last = not follow or self._has_ended()
            self._more_to_come = False
            for task in self._candidates(0 if last else self._latest_end - _OVERLAP):
                yield from self._read_task(task)
            if self._abandoned and not (last and follow):
                yield from self._remark(backlog.describe_abandoned(self._run))
            if last or (self._abandoned and not self._more_to_come):
                return
            self._first_round = False
            time.sleep(min(max(_POLL, 2 * (time.process_time() - began)), 10 * _POLL))

    def _has_ended(self) -> bool:
        if self._seq is None or self._run.state in states.FINAL:
            return self._run.state in states.FINAL
        with self._database.read() as connection:
            task = connection.execute(sql.select(tasks.c.state, tasks.c.attempts).where(self._ours)).one()
            return task.state in states.FINAL or bool(self._attempt and task.attempts > self._attempt)

    def _candidates(self, ended_after: float) -> Iterator[Record]:
        found = sql.select(
            *(tasks.c[name] for name in ("seq", "name", "state", "attempts", "since", "executor", "queue"))
        )
        found = found.where(self._ours, tasks.c.attempts > 0)
        if self._seq is None:
            has_output = sql.exists().where(output.c.run_id == tasks.c.run_id, output.c.seq == tasks.c.seq)
            found = found.where(tasks.c.state.not_in(states.FINAL) | (tasks.c.since >= ended_after))
            found = found.where(has_output | tasks.c.state.in_(states.SENT) if self._abandoned else has_output)
        after = -1
        while True:
            with self._database.read() as connection:
                rows = connection.execute(found.where(tasks.c.seq > after).order_by(tasks.c.seq).limit(_PAGE)).all()
            yield from (row for row in rows if row.seq >= len(self._done) or not self._done[row.seq])
            if len(rows) < _PAGE:
                return
            after = rows[-1].seq

    def _read_task(self, task: Record) -> Iterator[Passage | str]:
        first = self._attempt or (task.attempts if self._first_round else 1)
        position = self._positions.setdefault(task.seq, _Position(first))
        while position.number <= task.attempts:
            yield from self._stored(task, position)
            if position.number == task.attempts or self._attempt:
                break
            position = self._positions[task.seq] = _Position(position.number + 1)
        if self._abandoned and task.state in states.SENT and position.number == task.attempts:
            try:
                yield from self._unstored(task, position)
            except ShunterError as error:
                self._more_to_come = isinstance(error, BrokerError)
                yield from self._remark(f"the latest output is missing, because it waits in the broker: {error}")
        if task.state in states.FINAL:
            del self._positions[task.seq]
            self._done.extend(bytes(max(0, task.seq + 1 - len(self._done))))
            self._done[task.seq] = True
            self._latest_end = max(self._latest_end, task.since)

    def _stored(self, task: Record, position: _Position) -> Iterator[Passage]:
        key = self._run.id, task.seq, position.number
        ended = sql.select(attempts.c.outcome).filter_by(run_id=self._run.id, seq=task.seq, number=position.number)
        with self._database.read() as connection:
            # The outcome first: once that is stored, so is all the output.
            outcome = connection.scalar(ended)
            totals = {}
            if outcome:
                outcome = decode_outcome(outcome)
                totals = {
                    (outcome.delivery, stream): size for stream, size in zip(STREAMS, outcome.output_bytes, strict=True)
                }
            ends = logs.stored_ends(connection, *key)
            for part in sorted({*ends, *totals}, key=lambda part: (part[0], STREAMS.index(part[1]))):
                if max(ends.get(part, 0), totals.get(part, 0)) > position.shown.get(part, 0):
                    chunks = logs.read_chunks(connection, *key, *part, position.stored.get(part, 0))
                    yield _passage(task, position, part, chunks, totals.get(part, 0))
                position.stored[part] = ends.get(part, 0)

    def _unstored(self, task: Record, position: _Position) -> Iterator[Passage]:
        settings, executors = self._installation.settings, self._installation.executors
        broker = broker_of(settings, executors, self._run.team, task.executor, task.queue)
        if broker is None:
            return
        attempt = backlog.attempt_id(self._run, task.seq, task.attempts)
        with look_up(broker) as lookup:
            trace = lookup.trace(attempt)
            self._more_to_come |= trace is not None and trace.state != "done"
            for chunks, upto in lookup.peek_output(attempt, position.peeked):
                if not backlog.is_abandoned(backlog.read_run(self._database, self._run.id)):
                    return  # A new owner may have moved the chunks before these to the log store.
                for part, same in groupby(chunks, lambda chunk: (chunk.delivery, chunk.stream)):
                    yield _passage(task, position, part, same)
                position.peeked = upto

    def _remark(self, text: str) -> Iterator[str]:
        if text not in self._remarks:
            self._remarks.add(text)
            yield text


def _passage(
    task: Record, position: _Position, part: tuple[int, Stream], chunks: Iterable[Chunk], total: int = 0
) -> Passage:
    def unseen() -> Iterator[Chunk]:
        for chunk in chunks:
            repeated = max(0, position.shown.get(part, 0) - chunk.offset)
            if repeated < len(chunk.data):
                position.shown[part] = chunk.offset + len(chunk.data)
                yield replace(chunk, offset=chunk.offset + repeated, data=chunk.data[repeated:])
        position.shown[part] = max(position.shown.get(part, 0), total)

    pieces = logs.with_cuts_stated(unseen(), position.shown.get(part, 0), total)
    return Passage(task.name, position.number, *part, pieces)
