"""Every call that differs between Linux and macOS."""

import fcntl
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

LINUX = sys.platform == "linux"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_F_SETSIG = 10
_MADV_COLLAPSE = 25
_SHORT_PID_RANGE = 512


def _prctl(option: int, value: int) -> None:
    if LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def die_with_parent() -> None:
    """Call in a new child: it gets SIGTERM when the thread that started it ends. Linux only."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def arm_lifeline(write_end: int, group: int) -> None:
    """Have the kernel kill `group` once this pipe has no reader, even if the reader died of SIGKILL. Linux only."""
    if LINUX:
        fcntl.fcntl(write_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(write_end, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(write_end, fcntl.F_SETFL, os.O_ASYNC)


class Subreaper:
    """Makes this process the parent of its descendants' orphans, and lists them. macOS has no such thing."""

    def __init__(self) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._loadavg = os.open("/proc/loadavg", os.O_RDONLY) if LINUX else -1

    def children(self, besides: Iterable[int], born_after: int | None = None) -> list[int]:
        """Our children, ended ones included. `born_after`, the pid of a very young process, narrows the search."""
        if not LINUX:
            return []
        newest = int(os.pread(self._loadavg, 128, 0).split()[-1])
        if born_after is not None and born_after <= newest < born_after + _SHORT_PID_RANGE:
            candidates = set(range(born_after + 1, newest + 1))
        else:
            candidates = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        return [pid for pid in candidates.difference(besides) if _is_child(pid)]


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def use_huge_pages() -> None:
    """For the memory in use now: a fork then has far fewer page entries to copy. Needs Linux 6.1."""
    import ctypes

    with suppress(OSError):
        if "[never]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            return
        advise = ctypes.CDLL(None).madvise
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, access, _, _, _, *name = line.split()
            if access == b"rw-p" and name in ([], [b"[heap]"]):
                start, end = (int(address, 16) for address in span.split(b"-"))
                advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def pid_space() -> str:
    """Equal for two processes that can see each other's pids."""
    if not LINUX:
        return os.uname().nodename
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"


def free_memory() -> int:
    """Bytes that new tasks could use: the host's, or the container's if that is less."""
    import psutil

    free = psutil.virtual_memory().available
    for limit, used, cache in (
        ("memory.max", "memory.current", "inactive_file"),
        ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
    ):
        path = Path("/sys/fs/cgroup", limit)
        try:
            statistics = dict(line.split() for line in path.with_name("memory.stat").read_text().splitlines())
            in_use = int(Path("/sys/fs/cgroup", used).read_text()) - int(statistics[cache])
            free = min(free, int(path.read_text()) - in_use)
        except OSError, ValueError, KeyError:
            continue  # No such cgroup, or no limit.
    return free


def redis_install_command() -> str:
    if not LINUX:
        return "brew install redis"
    return "sudo dnf install valkey" if Path("/etc/redhat-release").exists() else "sudo apt-get install redis-server"


def is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
