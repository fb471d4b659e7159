"""The supervisor: a small process with one thread and no credentials, and the parent of every task.

It never waits for its runner, so reaping, timeouts and output go on whatever the broker does. When the runner's
socket closes, it kills every task and exits.
"""

import errno
import gc
import heapq
import os
import selectors
import signal
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from importlib import import_module

import msgspec

from shunter.sdk.channel import MAX_MESSAGE_BYTES
from shunter.worker import protocol, strays, system
from shunter.worker.capture import Capture
from shunter.worker.launch import HANDLED_SIGNALS, CannotStart, Launcher, Process, allow_more_descriptors
from shunter.worker.orphans import Orphans
from shunter.worker.protocol import Ended, Progress, Setup, Start, Stop
from shunter.worker.questions import read_channel

_READ_SIZE = 1 << 18
_PROGRESS_INTERVAL = 0.2
# Starting a process blocks until it has begun, so ended tasks are reported between short bursts.
_BURST = 8
# A task that is over this soon is read once, at its end, and never costs a registration.
_WATCH_AFTER = 0.005


class _Task:
    __slots__ = ("attempt", "captures", "code", "due", "end", "job", "pipes", "process", "said", "spool", "started")

    def __init__(self, order: Start, process: Process) -> None:
        self.job = order.job
        self.attempt = order.env[protocol.ATTEMPT_VARIABLE]
        self.spool = order.spool
        self.process = process
        self.started = time.monotonic()
        self.pipes = {fd for fd in (process.stdout, process.stderr, process.channel) if fd is not None}
        self.captures: tuple[Capture, Capture] | None = None
        self.said = b""
        self.code: int | None = None
        self.end = Ended(order.job)
        #: When it times out or, once it has been told to stop, when it is killed.
        self.due: float | None = None

    @property
    def stopping(self) -> bool:
        return self.end.timed_out or self.end.stopped


class Supervisor:
    def __init__(self, runner: socket.socket, desk: socket.socket, setup: Setup) -> None:
        self._runner = runner
        self._desk = desk
        self._setup = setup
        self._launcher = Launcher(setup.directory, setup.capture_output)
        self._orphans = Orphans()
        self._selector = selectors.DefaultSelector()
        self._orders = protocol.Unframer[protocol.Order](protocol.Order)
        self._waiting: deque[Start] = deque()
        self._starved = False
        self._by_job: dict[int, _Task] = {}
        self._by_pid: dict[int, _Task] = {}
        self._unwatched: dict[_Task, None] = {}
        self._lingering: set[_Task] = set()
        self._deadlines: list[tuple[float, int]] = []
        self._progressed: set[_Task] = set()
        self._next_progress = 0.0
        self._reports: list[protocol.Report] = []
        self._unsent = bytearray()
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in HANDLED_SIGNALS:
            signal.signal(number, lambda *_: None)  # A signal meant for the worker must not cut its drain short.
        runner.setblocking(False)
        desk.setblocking(False)
        self._selector.register(runner, selectors.EVENT_READ)
        self._selector.register(self._signals, selectors.EVENT_READ)

    def run(self) -> None:
        try:
            while True:
                self._wait()
                self._launch_some()
                self._reap()
                self._watch()
                self._enforce_deadlines()
                self._report()
        except EOFError, ConnectionError:
            pass
        finally:
            self._kill_everything()

    def _wait(self) -> None:
        for key, events in self._selector.select(self._time_to_wait()):
            if key.data is not None:
                self._read(key.data, key.fd)
            elif key.fd == self._signals:
                os.read(self._signals, 4096)
            elif events & selectors.EVENT_READ:
                self._take_orders()

    def _time_to_wait(self) -> float | None:
        if self._waiting and not self._starved:
            return 0
        moments = [self._deadlines[0][0]] if self._deadlines else []
        if self._unwatched:
            moments.append(next(iter(self._unwatched)).started + _WATCH_AFTER)
        if self._progressed:
            moments.append(self._next_progress)
        return min(min(moments) - time.monotonic(), 3600) if moments else None

    def _take_orders(self) -> None:
        data = self._runner.recv(_READ_SIZE)
        if not data:
            raise EOFError
        stops = []
        for order in self._orders.feed(data):
            if isinstance(order, Start):
                self._waiting.append(order)
            elif task := self._by_job.get(order.job):
                task.end.stopped = not task.end.timed_out
                stops.append((task, order))
            elif unstarted := next((each for each in self._waiting if each.job == order.job), None):
                self._waiting.remove(unstarted)
                self._reports.append(Ended(order.job, stopped=True))
        self._stop(stops)

    def _launch_some(self) -> None:
        for _ in range(min(_BURST, len(self._waiting)) if not self._starved else 0):
            order = self._waiting.popleft()
            try:
                task = _Task(order, self._launcher.launch(order))
            except CannotStart as error:
                self._reports.append(Ended(order.job, start_error=str(error)))
            except OSError as error:
                if error.errno == errno.EMFILE and allow_more_descriptors():
                    self._waiting.appendleft(order)
                elif self._by_job:
                    self._waiting.appendleft(order)
                    self._starved = True  # Until a task ends and frees what is short.
                    return
                else:
                    self._reports.append(Ended(order.job, start_error=f"cannot start a process: {error.strerror}"))
            else:
                self._by_job[task.job] = self._by_pid[task.process.pid] = task
                self._unwatched[task] = None
                if order.timeout is not None:
                    self._set_deadline(task, task.started + order.timeout)

    def _watch(self) -> None:
        while self._unwatched and (task := next(iter(self._unwatched))).started < time.monotonic() - _WATCH_AFTER:
            del self._unwatched[task]
            for fd in task.pipes:
                self._selector.register(fd, selectors.EVENT_READ, task)
            self._note_progress(task)

    def _read(self, task: _Task, fd: int) -> bool:
        """Returns whether there may be more."""
        try:
            if fd == task.process.channel:
                data = read_channel(fd, _READ_SIZE, task.job, self._desk)
            else:
                data = os.read(fd, _READ_SIZE)
        except BlockingIOError, ConnectionError:
            return False
        if not data:
            self._close(task, fd)
        elif fd == task.process.channel:
            task.said = (task.said + data)[-MAX_MESSAGE_BYTES:]
        else:
            if task.captures is None:
                limit = self._setup.file_limit
                task.captures = Capture(f"{task.spool}.stdout", limit), Capture(f"{task.spool}.stderr", limit)
            task.captures[fd == task.process.stderr].write(data)
            self._note_progress(task)
        return bool(data)

    def _close(self, task: _Task, fd: int) -> None:
        if task not in self._unwatched:
            self._selector.unregister(fd)
        task.pipes.remove(fd)
        os.close(fd)

    def _note_progress(self, task: _Task) -> None:
        if not self._progressed:
            self._next_progress = time.monotonic() + _PROGRESS_INTERVAL
        self._progressed.add(task)

    def _reap(self) -> None:
        ended = []
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if task := self._by_pid.get(child[0]):
                    task.code = os.waitstatus_to_exitcode(child[1])
                    self._lingering.add(task)
                else:
                    self._orphans.forget(child[0])
        for task in self._lingering:
            # A shell dies of TERM at once. The programs that it started still get their grace to clean up.
            if not (task.stopping and task.pipes and task.due is not None):
                ended.append(task)
        if ended:
            self._finish(sorted(ended, key=lambda task: task.job))

    def _finish(self, ended: list[_Task]) -> None:
        now = time.monotonic()
        for task in ended:
            del self._by_job[task.job], self._by_pid[task.process.pid]
            strays.send_signal(-task.process.pid, signal.SIGKILL)
        self._orphans.sweep(self._by_pid, born_after=ended[0].process.pid if now - ended[0].started < 1 else None)
        for task in ended:
            for fd in list(task.pipes):
                # Bounded, because a process that could not be traced to this task may still be writing.
                if all(self._read(task, fd) for _ in range(64)) or fd in task.pipes:
                    self._close(task, fd)
            os.close(task.process.lifeline)
            task.end.code, task.end.duration, task.end.said = task.code, now - task.started, task.said
            if task.captures:
                task.end.output = task.captures[0].close(), task.captures[1].close()
            self._reports.append(task.end)
            self._unwatched.pop(task, None)
        for tasks in (self._lingering, self._progressed):
            tasks.difference_update(ended)
        self._starved = False

    def _set_deadline(self, task: _Task, due: float) -> None:
        task.due = due
        heapq.heappush(self._deadlines, (due, task.job))
        if len(self._deadlines) > 2 * len(self._by_job) + 1000:
            self._deadlines = sorted((each.due, each.job) for each in self._by_job.values() if each.due is not None)

    def _enforce_deadlines(self) -> None:
        stops = []
        while self._deadlines and self._deadlines[0][0] <= time.monotonic():
            due, job = heapq.heappop(self._deadlines)
            if (task := self._by_job.get(job)) and task.due == due:
                stops.append(
                    (task, Stop(job, signal.SIGKILL if task.stopping else signal.SIGTERM, self._setup.kill_grace))
                )
                task.end.timed_out = not task.end.stopped
                task.due = None
        if stops:
            self._stop(stops)
            self._reap()

    def _stop(self, stops: list[tuple[_Task, Stop]]) -> None:
        if not stops:
            return
        self._orphans.find(self._by_pid)
        family = strays.Family()
        for task, order in stops:
            leader = task.process.pid
            roots = self._orphans.of(task.job) + ([leader] if task.code is None else [])
            # Each process gets the signal once: many take a second TERM to mean "now".
            apart = [pid for pid in family.with_descendants(roots) if strays.group_of(pid) != leader]
            for pid in (-leader, *apart):
                strays.send_signal(pid, order.signal)
            if order.signal == signal.SIGKILL:
                task.due = None
            else:
                self._set_deadline(task, time.monotonic() + order.grace)

    def _report(self) -> None:
        if self._progressed and time.monotonic() >= self._next_progress:
            for task in self._progressed:
                for capture in task.captures or ():
                    capture.flush()
                sizes = (task.captures[0].in_file, task.captures[1].in_file) if task.captures else (0, 0)
                self._reports.append(Progress(task.job, task.process.pid, sizes))
            self._progressed.clear()
        was_blocked = bool(self._unsent)
        if self._reports:
            self._unsent += protocol.frame(self._reports)
            self._reports.clear()
        if self._unsent:
            with suppress(BlockingIOError):
                del self._unsent[: self._runner.send(self._unsent)]
        if bool(self._unsent) != was_blocked:
            self._selector.modify(self._runner, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0))

    def _kill_everything(self) -> None:
        if not system.LINUX:
            strays.kill_trees(list(self._by_pid))  # Nothing will hand us their orphans.
        for task in self._by_pid.values():
            strays.send_signal(-task.process.pid, signal.SIGKILL)
            os.close(task.process.lifeline)
        self._orphans.sweep({})


def main() -> None:
    runner, desk = (socket.socket(fileno=int(fd)) for fd in sys.argv[1:3])
    runner.set_inheritable(False)
    desk.set_inheritable(False)
    setup = msgspec.json.decode(sys.argv[3], type=Setup)
    del sys.argv[1:]
    for module in setup.preload:
        import_module(module)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # For the live logs of forked tasks.
    supervisor = Supervisor(runner, desk, setup)
    gc.freeze()
    supervisor.run()
    os._exit(0)


if __name__ == "__main__":
    main()
