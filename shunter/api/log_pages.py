"""An attempt's output a page at a time, so that following it ties up nothing between requests."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import sqlalchemy as sql
from fastapi import Query

from shunter.api.browse import RunInfo, TaskInfo
from shunter.broker_config.link import decode_outcome
from shunter.scheduler import logs, states
from shunter.scheduler.database import Database
from shunter.scheduler.tables import attempts, output
from shunter.sdk.errors import NotFound
from shunter.sdk.outcome import STREAMS, Chunk, Stream

PAGE_BYTES = 256 << 10
Offset = Annotated[int, Query(ge=-PAGE_BYTES, le=2**53, description="A byte offset. Below 0 it counts from the end.")]


@dataclass(frozen=True)
class LogPage:
    attempt: int
    #: It changes when the attempt has lost its worker and started again. Then read from 0.
    delivery: int
    start: int
    text: str
    #: The `start` of the next page.
    next: int
    #: Whether the attempt has ended, and nothing follows this page.
    done: bool


def read_page(
    database: Database, run: RunInfo, task: TaskInfo, attempt: int | None, stream: Stream, start: int
) -> LogPage:
    number = attempt or task.attempts
    if number > task.attempts:
        raise NotFound(f"the task has had no attempt {number}.")
    key = {"run_id": run.id, "seq": task.seq, "number": number}
    with database.read() as connection:
        # The outcome first: once that is stored, so is all the output.
        stored = connection.scalar(sql.select(attempts.c.outcome).filter_by(**key))
        outcome = decode_outcome(stored) if stored else None
        total = outcome.output_bytes[STREAMS.index(stream)] if outcome else 0
        latest = sql.select(sql.func.max(output.c.delivery)).filter_by(**key)
        delivery = (outcome and outcome.delivery) or connection.scalar(latest) or 0
        rows = sql.select(output.c.start).filter_by(**key, delivery=delivery, stream=stream)
        rows = rows.order_by(output.c.start.desc()).limit(1)
        end = connection.scalar(rows.with_only_columns(output.c.start + sql.func.length(output.c.data))) or 0
        start = start if start >= 0 else max(0, end + start)
        first = connection.scalar(rows.where(output.c.start <= start)) or 0
        chunks = list(_a_page(logs.read_chunks(connection, run.id, task.seq, number, delivery, stream, first), start))
    reached = chunks[-1].offset + len(chunks[-1].data) if chunks else start
    done = reached >= end and (outcome is not None or (task.state in states.FINAL and number == task.attempts))
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(b"".join(logs.with_cuts_stated(chunks, start, total if done else 0)), final=done)
    # Half a character waits for the next page.
    following = max(reached, total) if done else reached - len(decoder.getstate()[0])
    return LogPage(number, delivery, start, text, following, done)


def _a_page(chunks: Iterator[Chunk], start: int) -> Iterator[Chunk]:
    room = PAGE_BYTES
    for chunk in chunks:
        skipped = max(0, start - chunk.offset)
        if data := chunk.data[skipped : skipped + room]:
            yield replace(chunk, offset=chunk.offset + skipped, data=data)
            room -= len(data)
        if not room:
            return
