"""Run attempts under a supervisor process. LocalExecutor and the Celery worker both use this."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError
from shunter.sdk.outcome import STREAMS, Outcome
from shunter.sdk.task import Attempt
from shunter.worker import protocol, strays, system
from shunter.worker.checkouts import Checkouts
from shunter.worker.desk import Desk
from shunter.worker.environment import task_environment
from shunter.worker.masking import Secrets
from shunter.worker.output import Cursor, delete_old_files
from shunter.worker.verdict import judge

_SWEEP_INTERVAL = 3600
_RESTART_PAUSE = 0.5


@dataclass(slots=True, eq=False)
class Job:
    """One start of an attempt."""

    key: int
    attempt: Attempt
    delivery: int
    spool: str
    pid: int | None = None
    cursors: tuple[Cursor, ...] = ()
    outcome: Outcome | None = None
    bytes_in_memory: int = 0
    #: Those that the Execution API has told it.
    secrets: Secrets | None = None

    @property
    def has_unshipped_output(self) -> bool:
        return any(cursor.unshipped for cursor in self.cursors)

    def rewind_output(self) -> None:
        for cursor in self.cursors:
            cursor.rewind()

    def discard_output(self) -> None:
        for cursor in self.cursors:
            cursor.discard()


def _directory() -> str:
    try:
        os.stat(".")
        return os.getcwd()
    except OSError as error:
        raise ShunterError(
            f"tasks start in the current directory, which cannot be entered ({error.strerror}). Start from another."
        ) from None


class Runner:
    """For one thread. Orders wait for `flush`; call `receive` when `fileno` is readable."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        preload: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        capture_output: bool = True,
    ) -> None:
        self._settings = settings
        self._name = name
        self._environment = task_environment(settings) if environment is None else environment
        self._setup = protocol.Setup(
            settings.get(core.KILL_GRACE),
            settings.get(core.OUTPUT_FILE_LIMIT),
            _directory(),
            [*preload],
            capture_output,
        )
        self._output_limit = settings.get(core.OUTPUT_LIMIT)
        self._retention = settings.get(celery.RESULT_RETENTION)
        self._spool = settings.state_dir("output")
        self._next_sweep = 0.0
        self._keys = itertools.count()
        self._jobs: dict[int, Job] = {}
        self._checkouts = Checkouts(settings, self._send)
        self._start_supervisor()

    def _start_supervisor(self) -> None:
        self._id = os.urandom(6).hex()
        self._spool_prefix = f"{self._spool}/{self._id}"
        self._orders: list[protocol.Order] = []
        self._reports = protocol.Unframer[protocol.Report](protocol.Report)
        self._socket, theirs = socket.socketpair()
        self._desk = Desk(self._settings)
        fds = [theirs.fileno(), self._desk.far_end.fileno()]
        arguments = [*map(str, fds), msgspec.json.encode(self._setup).decode()]
        with theirs, self._desk.far_end:
            # Its own session, so that it outlives a signal to the worker's group long enough to clean up.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "shunter.worker.supervisor", *arguments],
                env={**self._environment, protocol.SUPERVISOR_VARIABLE: self._id},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if self._setup.capture_output else None,
                pass_fds=fds,
                start_new_session=True,
            )

    def fileno(self) -> int:
        """It changes when the supervisor is replaced."""
        return self._socket.fileno()

    def __len__(self) -> int:
        """The jobs whose processes have not ended."""
        return len(self._jobs)

    def start(self, attempt: Attempt, delivery: int) -> Job:
        key, task = next(self._keys), attempt.task
        job = self._jobs[key] = Job(key, attempt, delivery, f"{self._spool_prefix}-{key}")
        if task.call is not None:
            job.secrets = self._desk.admit(key, attempt)
        env = task.env | {
            protocol.ATTEMPT_VARIABLE: attempt.id,
            "SHUNTER_RUN_ID": attempt.run,
            "SHUNTER_TASK_ID": task.id or "",
            "SHUNTER_ATTEMPT": str(attempt.number),
            "SHUNTER_WORKER": self._name,
        }
        arguments = b"" if task.call is None else msgspec.json.encode((task.args, task.kwargs))
        order = protocol.Start(key, task.command, task.call, arguments, env, task.cwd, task.timeout, job.spool)
        if attempt.bundle is None or self._checkouts.prepare(order, attempt.team, attempt.bundle):
            self._orders.append(order)
        return job

    def stop(self, job: Job, with_signal: int = signal.SIGTERM) -> None:
        """Signal all its processes, and kill those that remain after the grace. It ends as cancelled."""
        if job.outcome is None:
            self._orders += self._checkouts.withdraw(job.key)
            self._orders.append(protocol.Stop(job.key, int(with_signal), self._setup.kill_grace))

    def flush(self) -> None:
        if self._orders:
            with self._checkouts.lock:
                self._send(self._orders)
            self._orders.clear()
            if time.monotonic() > self._next_sweep:
                self._next_sweep = time.monotonic() + _SWEEP_INTERVAL
                delete_old_files(self._spool, self._retention)

    def _send(self, orders: Sequence[protocol.Order]) -> None:
        with suppress(ConnectionError):  # `receive` will find that it has died.
            self._socket.sendall(protocol.frame(orders))

    def receive(self) -> list[Job]:
        """The jobs that ended or wrote output. If the supervisor died, all have ended as `worker_lost`."""
        try:
            data = self._socket.recv(1 << 18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            return self._replace_supervisor()
        return [job for report in self._reports.feed(data) if (job := self._apply(report))]

    def _apply(self, report: protocol.Report) -> Job | None:
        job = self._jobs[report.job]
        if isinstance(report, protocol.Progress):
            job.pid = report.pid
            if not any(report.sizes):
                return None
            for cursor, size in zip(self._cursors(job), report.sizes, strict=True):
                cursor.in_file = size
            return job
        del self._jobs[job.key]
        self._desk.dismiss(job.key)
        job.outcome = judge(job.attempt, report, self._name, job.delivery, job.secrets)
        job.bytes_in_memory = len(report.said)
        if report.output:
            for cursor, captured in zip(self._cursors(job), report.output, strict=True):
                cursor.end(captured)
                job.bytes_in_memory += len(captured.tail)
        return job

    def _cursors(self, job: Job) -> tuple[Cursor, ...]:
        if not job.cursors:
            job.cursors = tuple(
                Cursor(job.attempt.id, job.delivery, stream, job.spool, self._output_limit, job.secrets)
                for stream in STREAMS
            )
        return job.cursors

    def _replace_supervisor(self) -> list[Job]:
        jobs = list(self._jobs.values())
        self.close()
        reason = "worker_lost: the process that supervised it was killed"
        for job in jobs:
            job.cursors = ()
            job.outcome = Outcome(job.attempt.id, "failed", "worker_lost", reason, worker=self._name)
            job.outcome.delivery = job.delivery
        if self._process.returncode >= 0:
            time.sleep(_RESTART_PAUSE)  # It failed by itself, and may again.
        self._start_supervisor()
        return jobs

    def close(self) -> None:
        """Kill whatever still runs."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Even if a fork of this process holds a copy.
        self._checkouts.withdraw_all()
        self._socket.close()
        self._desk.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
        if self._process.wait() != 0 or not system.LINUX:
            # Commands stay in the supervisor's session, and functions lead their own.
            sessions = {self._process.pid, *(job.pid for job in self._jobs.values() if job.pid)}
            strays.kill_survivors(self._id, sessions)
        for job in self._jobs.values():
            for cursor in self._cursors(job):
                cursor.discard()
        self._jobs.clear()
