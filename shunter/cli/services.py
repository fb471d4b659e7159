"""Keep several long-running programs going from one terminal: start them, show their logs, stop them in order."""

import os
import re
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shunter.broker_config.waker import Waker
from shunter.cli.terminal import say
from shunter.worker.system import die_with_parent

_RESTARTS_A_MINUTE = 3
_LONGEST_LINE = 1 << 16


@dataclass(frozen=True)
class Service:
    name: str
    argv: Sequence[str]
    #: A pattern in the log line that says it is up. Empty: it is up once started.
    ready: str = ""
    #: Its log is shown only if it dies.
    quiet: bool = False
    cwd: Path | None = None
    open_stdin: Callable[[], BinaryIO] = lambda: Path(os.devnull).open("rb")  # noqa: SIM115 (its caller closes it)


class _Child:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.deaths: deque[float] = deque(maxlen=_RESTARTS_A_MINUTE)
        self.last_lines: deque[str] = deque(maxlen=10)
        self.start()

    def start(self) -> None:
        #: What matched `Service.ready`.
        self.ready = None if self.service.ready else ""
        self._unfinished = b""
        self.last_lines.clear()
        self.log, writer = os.pipe()
        os.set_blocking(self.log, False)
        with self.service.open_stdin() as stdin, open(writer, "wb") as output:
            # In a session of its own, so that Ctrl-C reaches us alone and the order of stopping is ours.
            self.process = subprocess.Popen(
                self.service.argv,
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd=self.service.cwd,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )

    def relay_log(self) -> None:
        with suppress(BlockingIOError):
            *lines, rest = (self._unfinished + os.read(self.log, _LONGEST_LINE)).split(b"\n")
            self._unfinished = rest[:_LONGEST_LINE]
            for line in (each.decode(errors="backslashreplace") for each in lines):
                if self.ready is None and (found := re.search(self.service.ready, line)):
                    self.ready = found[0]
                (self.last_lines.append if self.service.quiet else say)(f"{self.service.name} | {line}")

    def has_ended(self) -> bool:
        if self.process.poll() is None:
            return False
        self.relay_log()
        os.close(self.log)
        return True

    def may_restart(self) -> bool:
        now = time.monotonic()
        too_often = len(self.deaths) == _RESTARTS_A_MINUTE and now - self.deaths[0] < 60
        self.deaths.append(now)
        return self.ready is not None and not too_often


class Services:
    """Use from the main thread: it takes over the signals that ask a program to stop."""

    def __init__(self) -> None:
        self.failed = False
        self._children: list[_Child] = []
        self._ending = False
        self._signals = 0
        self._waker = Waker()
        signal.signal(signal.SIGCHLD, lambda *_: self._waker.wake())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._note_signal)

    def _note_signal(self, *_: object) -> None:
        self._signals += 1
        self._waker.wake()

    def start(self, services: Sequence[Service]) -> dict[str, str] | None:
        """Once all are up, what each one's `ready` matched. None if it is time to stop instead."""
        for service in services:
            self._children.append(_Child(service))
        if not self._watch(lambda: all(child.ready is not None for child in self._children)):
            return None
        return {child.service.name: child.ready or "" for child in self._children}

    def keep_going(self) -> None:
        """Until a signal comes, or one of them is stopped or cannot be kept alive."""
        self._watch(lambda: False)

    def stop(self) -> None:
        """The last first, so that each still has those it needs. A further signal is passed on."""
        self._ending = True
        while self._children:
            child, passed_on = self._children[-1], None
            while child in self._children:
                if passed_on != self._signals:
                    passed_on = self._signals
                    child.process.send_signal(signal.SIGKILL if self._signals > 2 else signal.SIGTERM)
                self._turn()

    def _watch(self, done: Callable[[], bool]) -> bool:
        while not (self._ending or self._signals):
            if done():
                return True
            self._turn()
        return False

    def _turn(self) -> None:
        self._waker.wait(1, *(child.log for child in self._children))
        for child in list(self._children):
            child.relay_log()
            if child.has_ended():
                self._ended(child)

    def _ended(self, child: _Child) -> None:
        name, code = child.service.name, child.process.returncode
        if self._ending:
            self._children.remove(child)
            return
        for line in child.last_lines if code else ():
            say(line)
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        if code and child.may_restart():
            say(f"{name} {how}. Starting it again.")
            child.start()
            return
        self._children.remove(child)
        self._ending, self.failed = True, code != 0
        if code == 0:
            say(f"{name} was stopped. Stopping the rest.")
        else:
            why = "before it was ready" if child.ready is None else "and keeps dying"
            say(f"error: {name} {how} {why}; its log is above. Stopping the rest.")
