"""The log store: each attempt's output, as the bytes that were written."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sql

from shunter.scheduler.bulk import Bulk
from shunter.scheduler.tables import output
from shunter.sdk.outcome import Chunk, Stream

_ROWS_AT_ONCE = 16
insert_output = Bulk.insert(output, "run_id", "seq", "number", "delivery", "stream", "start", "data", "cut")


def _of(run: int, seq: int, number: int) -> sql.ColumnElement[bool]:
    return (output.c.run_id == run) & (output.c.seq == seq) & (output.c.number == number)


def stored_ends(connection: sql.Connection, run: int, seq: int, number: int) -> dict[tuple[int, Stream], int]:
    """For each delivery and stream of an attempt, the offset after its last stored byte."""
    end = sql.func.max(output.c.start + sql.func.length(output.c.data))
    found = sql.select(output.c.delivery, output.c.stream, end).where(_of(run, seq, number))
    rows = connection.execute(found.group_by(output.c.delivery, output.c.stream))
    return {(delivery, stream): int(end) for delivery, stream, end in rows}


def read_chunks(
    connection: sql.Connection, run: int, seq: int, number: int, delivery: int, stream: Stream, start: int = 0
) -> Iterator[Chunk]:
    """In order, from the row that begins at or after `start`, a few at a time."""
    found = sql.select(output.c.start, output.c.data, output.c.cut).order_by(output.c.start).limit(_ROWS_AT_ONCE)
    found = found.where(_of(run, seq, number), output.c.delivery == delivery, output.c.stream == stream)
    while rows := connection.execute(found.where(output.c.start >= start)).all():
        yield from (Chunk("", delivery, stream, *row) for row in rows)
        if len(rows) < _ROWS_AT_ONCE:
            return
        start = rows[-1].start + 1


def with_cuts_stated(chunks: Iterable[Chunk], start: int = 0, total: int = 0) -> Iterator[bytes]:
    """The bytes, with a line wherever some are missing. `total` is how many were written, if that is known."""
    for chunk in chunks:
        if chunk.offset > start:
            yield _cut_line(chunk.offset - start, chunk.cut)
        yield chunk.data
        start = chunk.offset + len(chunk.data)
    if total > start:
        yield _cut_line(total - start, None)


def _cut_line(size: int, why: str | None) -> bytes:
    return f"\n[shunter: {size:,} bytes cut here: {why or 'the broker lost them'}]\n".encode()
