"""Where the supervisor puts one stream of a task's output: memory for a moment, then a file."""

import errno
import os

from shunter.worker.protocol import Captured

TAIL_BYTES = 64 << 10


class Capture:
    """A short task's output never touches the disk. Memory stays bounded even when the disk is full."""

    __slots__ = ("_buffer", "_limit", "_path", "_problem", "in_file", "total")

    def __init__(self, path: str, limit: int) -> None:
        self._path = path
        self._limit = limit
        self._buffer = b""
        self._problem: str | None = None
        self.in_file = 0
        self.total = 0

    def write(self, data: bytes) -> None:
        self.total += len(data)
        self._buffer += data
        if len(self._buffer) > TAIL_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._buffer and self._problem is None:
            try:
                self._write_file()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE) and len(self._buffer) <= TAIL_BYTES:
                    return
                self._problem = f"it could not be written to the worker's disk ({error.strerror})"
        self._buffer = self._buffer[-TAIL_BYTES:]

    def _write_file(self) -> None:
        fd = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            while self._buffer:
                if self.in_file >= self._limit:
                    self._problem = "it is over [shunter] output_file_limit"
                    return
                written = os.pwrite(fd, self._buffer[: self._limit - self.in_file], self.in_file)
                self.in_file += written
                self._buffer = self._buffer[written:]
        finally:
            os.close(fd)

    def close(self) -> Captured:
        if self.in_file:
            self.flush()
        return Captured(self.in_file, self.total, self._buffer, self._problem)
