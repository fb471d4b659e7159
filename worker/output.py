"""Turn an attempt's captured output into chunks, at a bounded rate, keeping the head and tail of what is too much."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from shunter.sdk.outcome import Chunk, Stream
from shunter.worker.capture import TAIL_BYTES
from shunter.worker.masking import Secrets
from shunter.worker.protocol import Captured

CHUNK_BYTES = 256 << 10
_BYTES_A_SECOND_PAST_LIMIT = 16 << 10


class Cursor:
    """How far one stream has been shipped. `peek` changes nothing, so a chunk that was not delivered comes again."""

    def __init__(
        self, attempt: str, delivery: int, stream: Stream, spool: str, limit: int, secrets: Secrets | None = None
    ) -> None:
        self._secrets = secrets
        self._attempt, self._delivery, self._stream = attempt, delivery, stream
        self._path = f"{spool}.{stream}"
        self._limit = max(limit, CHUNK_BYTES)
        self._was_cut = False
        self.in_file = 0
        self.captured: Captured | None = None
        self.rewind()

    def rewind(self) -> None:
        self._offset = 0
        self._allowance = float(self._limit)
        self._refilled = time.monotonic()

    def end(self, captured: Captured) -> None:
        self.captured, self.in_file = captured, captured.in_file

    @property
    def unshipped(self) -> int:
        return (self.captured.total if self.captured else self.in_file) - self._offset

    def peek(self, hurry: bool = False) -> Chunk | None:
        """The next chunk, if one may go now. With `hurry`, an ended task's output skips to its tail."""
        chunk = self._next(hurry)
        return self._masked(chunk, self._secrets) if chunk and chunk.data and self._secrets else chunk

    def _masked(self, chunk: Chunk, secrets: Secrets) -> Chunk | None:
        """A secret may straddle either end of the chunk, and the rest of it may not be written yet."""
        start, end = chunk.offset, chunk.offset + len(chunk.data)
        before = self._stored(max(0, start - secrets.longest), start)
        around = before + chunk.data + self._stored(end, end + secrets.longest)
        settled = len(around) if self.captured else secrets.settled_length(around)
        chunk.data = secrets.mask(around)[len(before) : min(settled, len(before) + len(chunk.data))]
        return chunk if chunk.data else None

    def _stored(self, start: int, end: int) -> bytes:
        """Those of these bytes that are in the file or the tail."""
        data = self._read(start, end - start).data if start < min(end, self.in_file) else b""
        if self.captured:
            tail_at = self.captured.total - len(self.captured.tail)
            data += self.captured.tail[max(0, start - tail_at) : max(0, end - tail_at)]
        return data

    def _next(self, hurry: bool) -> Chunk | None:
        waiting = self.in_file - self._offset
        if waiting <= 0:
            return self._tail_in_memory()
        allowance = self._allowed()
        if self.captured and waiting <= TAIL_BYTES:
            return self._read(self._offset, waiting)
        if not hurry and (waiting <= allowance or allowance > 2 * TAIL_BYTES):
            return self._read(self._offset, min(waiting, allowance, CHUNK_BYTES))
        if self.captured or allowance >= TAIL_BYTES:
            why = "the broker holds too much unread output" if hurry else "it is over [shunter] output_limit"
            return self._read(max(self._offset, self.in_file - TAIL_BYTES), TAIL_BYTES, f"{why}; {self._whereabouts()}")
        return None

    def is_last(self, chunk: Chunk) -> bool:
        return self.captured is not None and chunk.offset + len(chunk.data) >= self.captured.total

    def advance(self, chunk: Chunk) -> None:
        self._allowance = self._allowed() - len(chunk.data)
        self._refilled = time.monotonic()
        self._offset = chunk.offset + len(chunk.data)
        self._was_cut |= chunk.cut is not None

    def discard(self) -> None:
        """Delete the file, unless a cut points to it."""
        if not self._was_cut and (self.in_file or self.captured is None or self.captured.problem):
            with suppress(OSError):
                os.unlink(self._path)

    def _allowed(self) -> int:
        return int(min(self._limit, self._allowance + (time.monotonic() - self._refilled) * _BYTES_A_SECOND_PAST_LIMIT))

    def _whereabouts(self) -> str:
        part = f"the first {self.in_file:,} bytes are" if self.captured and self.captured.problem else "all of it is"
        return f"{part} in {socket.gethostname()}:{self._path}"

    def _tail_in_memory(self) -> Chunk | None:
        if self.captured is None or self._offset >= self.captured.total:
            return None
        offset = self.captured.total - len(self.captured.tail)
        cut = None
        if offset > self._offset:
            cut = f"{self.captured.problem}; {self._whereabouts()}" if self.in_file else self.captured.problem
        return Chunk(self._attempt, self._delivery, self._stream, offset, self.captured.tail, cut)

    def _read(self, offset: int, size: int, cut: str | None = None) -> Chunk:
        try:
            with open(self._path, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), min(size, self.in_file - offset), offset)
            problem = "it was emptied"
        except OSError as error:
            data, problem = b"", str(error.strerror)
        if not data:
            offset, cut = self.in_file, f"the worker could not read its own copy ({problem})"
        return Chunk(self._attempt, self._delivery, self._stream, offset, data, cut if offset > self._offset else None)


def delete_old_files(folder: Path, age: float) -> None:
    """Cut output, and that of workers that died, is kept for a while."""
    for path in folder.glob("*.std???"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - age:
                path.unlink()
