"""Files that say which process is alive: it holds a lock on one for as long as it lives."""

import fcntl
import os
from pathlib import Path


class HeldFile:
    """Holds the lock until `release`, or until the process ends in any way."""

    def __init__(self, path: Path, text: str) -> None:
        """Raises BlockingIOError when another process holds it."""
        self.path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _lock_exclusively(self._fd)
        except OSError:
            os.close(self._fd)
            raise
        self.write(text)

    def write(self, text: str) -> None:
        os.ftruncate(self._fd, os.pwrite(self._fd, text.encode(), 0))

    def release(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self._fd)


def _lock_exclusively(fd: int) -> None:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        # A reader's shared lock lasts an instant; only a holder's exclusive one means no.
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(fd, fcntl.LOCK_EX)


def read_if_held(path: Path) -> str | None:
    """The file's text while its holder lives. None when it is absent or stale."""
    try:
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
    except FileNotFoundError, NotADirectoryError, PermissionError:
        pass
    return None
