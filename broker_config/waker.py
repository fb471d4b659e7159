"""Lets other threads, and signal handlers, wake a loop that waits on descriptors."""

import select
import socket
from contextlib import suppress


class Waker:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._woken = False

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            with suppress(OSError):
                self._writer.send(b".")

    def wait(self, timeout: float | None, *others: int | None) -> set[int]:
        """Until woken, or one of `others` is readable. Returns those that are. Look for work after, not before."""
        poller = select.poll()
        for fd in (self._reader.fileno(), *others):
            if fd is not None:
                poller.register(fd, select.POLLIN)
        ready = {fd for fd, _ in poller.poll(None if timeout is None else max(0, timeout) * 1000)}
        if self._reader.fileno() in ready:
            self._reader.recv(4096)
            self._woken = False
        return ready

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
