"""Start one task's process, in a process group of its own: a command by posix_spawn, a function by fork."""

import _signal  # type: ignore[import-not-found]
import atexit
import errno
import gc
import os
import re
import resource
import shutil
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple, NoReturn

from shunter.sdk.call import run_call
from shunter.sdk.channel import CHANNEL_FD
from shunter.sdk.errors import quote
from shunter.sdk.task import DAG_CALL
from shunter.worker import system
from shunter.worker.protocol import Start
from shunter.worker.rehearsal import rehearse

#: The supervisor handles these, and tasks must start with their defaults.
HANDLED_SIGNALS = (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# Above 9, the last descriptor that a shell script can name.
_LIFELINE_FD = 10
# A program named by its path, and plain words: a shell would do nothing but run it.
_NEEDS_NO_SHELL = re.compile(r"/[\w./+-]+(?: +[\w./:,=+@%-]+)*", re.ASCII)


class Process(NamedTuple):
    pid: int
    stdout: int
    stderr: int
    #: While this is open the process group may live.
    lifeline: int
    channel: int | None


class CannotStart(Exception):
    pass


class Launcher:
    def __init__(self, directory: str, capture_output: bool) -> None:
        self._directory = directory
        self._capture_output = capture_output
        self._environment = dict(os.environb)
        self._has_forked = False
        # Keeps the descriptors that tasks get by number from being used for anything that they are given.
        while (spare := os.open(os.devnull, os.O_RDONLY)) <= _LIFELINE_FD:
            pass
        os.close(spare)

    def launch(self, order: Start) -> Process:
        """Raises CannotStart for a fault of the task, and OSError when the host is out of something."""
        if order.refusal:
            raise CannotStart(order.refusal)
        ours: list[int] = []
        theirs: list[int] = []
        try:
            for _ in range(3):
                read_end, write_end = os.pipe()
                ours.append(read_end)
                theirs.append(write_end)
            if order.call is not None:
                near, far = socket.socketpair()
                ours.append(near.detach())
                theirs.append(far.detach())
            pid = self._start_in_directory(order, theirs if self._capture_output else [1, 2, *theirs[2:]])
            system.arm_lifeline(theirs[2], pid)
        except BaseException:
            theirs += ours
            raise
        finally:
            for fd in theirs:
                os.close(fd)
        for fd in (ours[0], ours[1], *ours[3:]):
            os.set_blocking(fd, False)
        return Process(pid, ours[0], ours[1], ours[2], ours[3] if order.call is not None else None)

    def _start_in_directory(self, order: Start, fds: list[int]) -> int:
        start = self._spawn if order.call is None else self._fork
        # By name each time, because a deploy may have replaced it. posix_spawn has no such step here.
        try:
            os.chdir(self._directory if order.cwd is None else os.path.join(self._directory, order.cwd))
        except OSError as error:
            name = quote(order.cwd or self._directory)
            raise CannotStart(f"cannot enter the directory {name}: {error.strerror}") from None
        if order.cwd is not None:
            order.env = {"PWD": os.getcwd(), **order.env}
        return start(order, fds)

    def _fork(self, order: Start, fds: list[int]) -> int:
        if not self._has_forked:
            self._has_forked = True
            rehearse()
        if order.call == DAG_CALL and (runtime := DAG_CALL.partition(":")[0]) not in sys.modules:
            import_module(runtime)  # Once for all Dags' tasks, and never on a worker that gets none.
            gc.freeze()
        # Portable builds of Python close a range one number at a time, and the limit may be a million.
        highest = max(map(int, os.listdir("/dev/fd")))
        # A stop that comes before the child has its own handlers must wait for them, not vanish into ours.
        # Around a fork, each page that is touched is copied, and the enums of `signal` touch a hundred.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, HANDLED_SIGNALS)
        try:
            pid = os.fork()
            if pid == 0:
                _become_task(order, fds, highest, mask)
            return pid
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def _spawn(self, order: Start, fds: list[int]) -> int:
        command = order.command or []
        if isinstance(command, str):
            if _NEEDS_NO_SHELL.fullmatch(command):
                with suppress(CannotStart):
                    return self._exec(command.split(), order.env, fds)
            command = ["/bin/sh", "-c", command]
        return self._exec(command, order.env, fds)

    def _exec(self, argv: list[str], env: dict[str, str], fds: list[int]) -> int:
        program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=env.get("PATH"))
        if program is None:
            raise CannotStart(f"cannot run {quote(argv[0])}: no such program on the worker's PATH")
        environment = self._environment | {name.encode(): value.encode() for name, value in env.items()}
        dup = os.POSIX_SPAWN_DUP2
        actions = ((dup, fds[0], 1), (dup, fds[1], 2), (dup, fds[2], _LIFELINE_FD))
        try:
            # Not `setsid`, which portable builds of Python lack. The supervisor's session has no terminal either.
            return os.posix_spawn(
                program, argv, environment, file_actions=actions, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON
            )
        except OSError as error:
            if is_shortage(error):
                raise
            raise CannotStart(f"cannot run {quote(argv[0])}: {error.strerror}") from None
        except ValueError as error:
            raise CannotStart(f"cannot run {quote(argv[0])}: {error}") from None


def is_shortage(error: OSError) -> bool:
    return error.errno in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)


def allow_more_descriptors() -> bool:
    """Double our limit if we may. It is raised only on need, because tasks inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = soft * 2 if hard == resource.RLIM_INFINITY else min(soft * 2, hard)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    except OSError, ValueError:
        return False
    return wanted > soft


def _become_task(order: Start, fds: list[int], highest: int, mask: set[int]) -> NoReturn:
    code = 1
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in HANDLED_SIGNALS:
            _signal.signal(number, signal.default_int_handler if number == signal.SIGINT else _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        os.dup2(fds[0], 1)
        os.dup2(fds[1], 2)
        os.dup2(fds[2], _LIFELINE_FD)
        os.dup2(fds[3], CHANNEL_FD, inheritable=False)
        os.closerange(CHANNEL_FD + 1, _LIFELINE_FD)
        os.closerange(_LIFELINE_FD + 1, highest + 1)
        for name, value in order.env.items():
            os.environ[name] = value
        sys.path.insert(0, os.getcwd())
        code = run_call(str(order.call), order.arguments)
        _wind_down()
    finally:
        os._exit(code)


def _wind_down() -> None:
    """What a task can see of an interpreter's exit, without the milliseconds that the rest takes."""
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
