"""Find and signal the processes that a task started, wherever they have moved to."""

import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from shunter.worker.protocol import ATTEMPT_VARIABLE, SUPERVISOR_VARIABLE

# psutil is imported where it is used: most supervisors never meet a stray, and every fork would carry it.


def send_signal(pid: int, number: int) -> None:
    """A negative pid means a process group."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


class Family:
    """Who is whose child, at one moment."""

    def __init__(self) -> None:
        import psutil

        self._children: dict[int, list[int]] = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error):
                self._children[psutil.Process(pid).ppid()].append(pid)

    def with_descendants(self, roots: Iterable[int]) -> list[int]:
        found = list(roots)
        for pid in found:
            found += self._children.pop(pid, ())
        return found


def kill_trees(roots: Collection[int]) -> None:
    if roots:
        for pid in Family().with_descendants(roots):
            send_signal(pid, signal.SIGKILL)


def group_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getpgid(pid)
    return None


def session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


def _variable(pid: int, name: str) -> str | None:
    import psutil

    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ().get(name)
    return None


def attempt_of(pid: int) -> str | None:
    return _variable(pid, ATTEMPT_VARIABLE)


def kill_survivors(supervisor: str, sessions: Collection[int]) -> None:
    """Kill what the tasks of a supervisor that has ended left behind."""
    import psutil

    kill_trees([pid for pid in psutil.pids() if session_of(pid) in sessions or _is_below(pid, supervisor)])


def _is_below(pid: int, supervisor: str) -> bool:
    return _variable(pid, SUPERVISOR_VARIABLE) == supervisor
