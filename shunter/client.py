"""The Python API: a concurrent.futures executor whose work is a run like any other."""

import atexit
import concurrent.futures
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

from shunter.broker_config.settings import Settings
from shunter.executor.routing import Destination
from shunter.futures import Completed, TaskFuture, as_task, settle
from shunter.scheduler.database import DatabaseError
from shunter.scheduler.installation import Installation
from shunter.scheduler.live import Finished, Run
from shunter.scheduler.loading import encode_task
from shunter.scheduler.loop import Loop
from shunter.scheduler.ownership import create_run
from shunter.scheduler.states import Cancel
from shunter.scheduler.step import Addition
from shunter.sdk import ShunterError, Task
from shunter.sdk.errors import quote

__all__ = ["Client", "Completed"]
logger = logging.getLogger("shunter")
_CANCEL_PATIENCE = 15.0
Work = Callable[..., Any] | str | Sequence[str | os.PathLike[str]] | Task


class Submitter(concurrent.futures.Executor):
    """`submit` and `map`, with some options set."""

    def __init__(self, session: _Session, options: Mapping[str, Any], cancel_as: Cancel = Cancel.REQUESTED) -> None:
        self._session, self._options = session, options
        self._cancel = partial(session.cancel, cancel_as)

    def submit(self, work: Work, /, *args: Any, **kwargs: Any) -> TaskFuture:
        """Run a function, a shell command (a string), a program (a list) or a Task.

        `args` go to the function, or to the command as further arguments, which a shell sees as "$1", "$2".
        """
        options = dict(self._options)
        after = options.pop("after", ())
        return self._session.submit(as_task(work, args, kwargs, options), after, self._cancel)

    def map(self, fn: Work, *iterables: Iterable[Any], **how: Any) -> Iterator[Any]:
        """As `Executor.map`. The tasks that are left when the caller stops reading can be resumed."""
        resumable = Submitter(self._session, self._options, Cancel.INTERRUPTED)
        results = concurrent.futures.Executor.map(resumable, cast(Callable[..., Any], fn), *iterables, **how)
        return resumable._kept_alive_for(results)

    def _kept_alive_for(self, results: Iterator[Any]) -> Iterator[Any]:
        # With a `buffersize`, `Executor.map` holds its executor weakly, and ends early in silence once that is gone.
        yield from results

    def options(
        self,
        *,
        queue: str | None = None,
        executor: str | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        priority: int | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        after: TaskFuture | Iterable[TaskFuture] | None = None,
    ) -> Submitter:
        """A view of the same client, whose tasks have these options."""
        given = {
            "queue": queue,
            "executor": executor,
            "timeout": timeout,
            "retries": retries,
            "priority": priority,
            "env": None if env is None else dict(env),
            "cwd": None if cwd is None else os.fspath(cwd),
            "after": None if after is None else list(after) if isinstance(after, Iterable) else [after],
        }
        return Submitter(self._session, {**self._options, **{k: v for k, v in given.items() if v is not None}})


class Client(Submitter):
    """Leaving its `with` block waits for every task; Ctrl-C cancels them."""

    def __init__(
        self, *, team: str | None = None, config: str | os.PathLike[str] | Settings | None = None, **options: Any
    ) -> None:
        """`options` are those of `options()`, for all its tasks."""
        session = _Session(config if isinstance(config, Settings) else Settings.load(config), team)
        super().__init__(session, {})
        try:
            self._options = self.options(**options)._options
        except BaseException:
            session.close(wait=True)
            raise

    @property
    def run(self) -> int | None:
        """The run's number, for `shunter logs` and the like. None until the first task is submitted."""
        return self._session.run.id if self._session.run else None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._session.close(wait, Cancel.REQUESTED if cancel_futures else Cancel.NONE)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._session.close(True, Cancel.INTERRUPTED if isinstance(error, KeyboardInterrupt) else Cancel.NONE)


class _Session:
    """The run behind a client, and the thread that drives it."""

    def __init__(self, settings: Settings, team: str | None) -> None:
        self._installation = installation = Installation(settings)
        try:
            installation.executors.check_team(team)
        except BaseException:
            installation.close()
            raise
        for skipped in settings.for_team(team).skipped():
            self.notice(skipped)
        self._team = team
        self.run: Run | None = None
        self._loop = Loop(installation.settings, installation.database, installation.executors, self)
        self._lock = threading.RLock()
        self._futures: dict[int, TaskFuture] = {}
        self._names: set[str] = set()
        self._checked: set[Destination] = set()
        self._count = 0
        self._closed: str | None = None
        self._thread = threading.Thread(target=self._drive, name="shunter-client", daemon=True)
        # Not `join`: once Ctrl-C has interrupted that, Python takes the thread for ended.
        self._ended = threading.Event()
        self._at_exit = partial(self.close, wait=True)
        atexit.register(self._at_exit)

    def submit(self, task: Task, after: Sequence[TaskFuture], cancel: Callable[[TaskFuture], None]) -> TaskFuture:
        task.check()
        if task.after or (after and not all(isinstance(each, TaskFuture) and each.run is self.run for each in after)):
            raise ShunterError("expected `after` to be futures of this client, given with options(after=[...]).")
        executors = self._installation.executors
        with self._lock:
            if self._closed:
                raise RuntimeError(self._closed)
            destination = executors.destination(self._team, task.executor, task.queue)
            if destination not in self._checked:
                executors.check([destination])
                self._checked.add(destination)
            seq = self._count + 1
            named, task.id = task.id, task.id or str(seq)
            if named and (named in self._names or named.isdigit()):
                raise ShunterError(f"the id {quote(named)} is taken, or is a number as default ids are. Give another.")
            spec = encode_task(task)
            run = self.run or self._begin()
            self._count = seq
            if named:
                self._names.add(named)
            future = self._futures[seq] = TaskFuture(run, seq, task, cancel)
            self._loop.add(Addition(run, seq, task, spec, destination, sorted({each.seq for each in after})))
        return future

    def _begin(self) -> Run:
        lease = create_run(self._installation.database, f"python {os.path.basename(sys.argv[0])}".strip(), self._team)
        self.run = self._loop.drive(lease, open=True)
        self._thread.start()
        return self.run

    def cancel(self, why: Cancel, future: TaskFuture) -> None:
        self._loop.cancel(future.run, why, [future.seq])

    def close(self, wait: bool, cancel: Cancel = Cancel.NONE) -> None:
        with self._lock:
            first, self._closed = not self._closed, self._closed or "cannot submit tasks after shutdown"
            if self.run is None:
                return self._clean_up() if first else None
            if cancel == Cancel.INTERRUPTED:
                self.notice(f"cancelling the run's tasks. To carry on: shunter resume {self.run.id}")
            if cancel:
                self._loop.cancel(self.run, cancel)
            self._loop.seal(self.run)
        try:
            if wait and threading.current_thread() is not self._thread:
                self._ended.wait(_CANCEL_PATIENCE if cancel == Cancel.INTERRUPTED else None)
        except KeyboardInterrupt:
            if not cancel:
                self.close(wait, Cancel.INTERRUPTED)
            raise
        finally:
            if wait:
                atexit.unregister(self._at_exit)
        return None

    def _drive(self) -> None:
        assert self.run is not None
        problem: BaseException = ShunterError(f"run {self.run.id} was taken over by another process.")
        try:
            while self._loop.runs:
                self._loop.turn()
        except BaseException as error:
            problem = error
        with self._lock:
            self._closed = self._closed or f"cannot submit tasks: {problem}"
        try:
            self._clean_up()
        finally:
            for future in self._futures.values():
                future.fail(problem)
            self._ended.set()

    def _clean_up(self) -> None:
        self._loop.close()
        self._installation.close()

    def tasks_finished(self, finished: list[Finished]) -> None:
        for each in finished:
            future = self._futures.pop(each.seq)
            try:
                settle(future, each, self._installation.database)
            except DatabaseError as error:
                future.fail(ShunterError(f"task {each.id} ended as {each.state}, but its output is unread: {error}"))

    def run_ended(self, run: Run) -> None:
        pass

    def notice(self, text: str) -> None:
        logger.warning("%s", text)
