"""From what a caller submits to a task, and from how that ends to a future's result."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from shunter.scheduler import states
from shunter.scheduler.database import Database
from shunter.scheduler.live import Finished, Run
from shunter.sdk import RemoteError, ShunterError, Task, TaskFailed
from shunter.sdk.errors import quote
from shunter.sdk.outcome import STREAMS
from shunter.sdk.values import check_json


@dataclass(frozen=True, slots=True)
class Completed:
    """The result of a command that exited with 0. Bytes that are not UTF-8 are kept as `os.fsdecode` keeps them."""

    stdout: str
    stderr: str
    duration: float
    worker: str | None
    exit_code: int = 0


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a task raised."""


class TaskFuture(Future[Any]):
    """`cancel` also stops a task that has started."""

    def __init__(self, run: Run, seq: int, task: Task, cancel: Callable[[TaskFuture], None]) -> None:
        super().__init__()
        self.run, self.seq, self.id, self.is_command = run, seq, task.id, task.call is None
        self._cancel_task: Callable[[TaskFuture], None] | None = cancel

    def cancel(self) -> bool:
        with self._condition:
            cancel_task, self._cancel_task = self._cancel_task, None
        if not super().cancel():
            return False
        if cancel_task:
            self.set_running_or_notify_cancel()  # This is what wakes `wait` and `as_completed`.
            cancel_task(self)
        return True

    def was_cancelled(self) -> None:
        with self._condition:
            self._cancel_task = self._cancel_task and (lambda _: None)
        self.cancel()

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.set_exception(error)


def as_task(work: object, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]) -> Task:
    if isinstance(work, partial):
        return as_task(work.func, (*work.args, *args), {**work.keywords, **kwargs}, options)
    if callable(work):
        check_json((args, kwargs), "a function's arguments")
        # Copied, because the caller may change them before they are sent.
        arguments = deepcopy(list(args)) if args else [], deepcopy(dict(kwargs)) if kwargs else {}
        return Task(None, _import_path(work), *arguments, **options)
    if kwargs:
        raise ShunterError(f"only a function takes keyword arguments, found {', '.join(kwargs)}. See options().")
    if isinstance(work, Task) and not args:
        return replace(deepcopy(work), **{key: value for key, value in options.items() if not getattr(work, key)})
    if isinstance(work, str):
        return Task(["/bin/sh", "-c", work, "sh", *map(_word, args)] if args else work, **options)
    if isinstance(work, list | tuple):
        return Task([*map(_word, work), *map(_word, args)], **options)
    raise ShunterError(f"expected a function, a command (a string or a list) or a Task alone, found {quote(work)}.")


def _word(argument: Any) -> Any:
    return str(argument) if isinstance(argument, os.PathLike | int | float) else argument


def _import_path(function: Callable[..., Any]) -> str:
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    if not module or not name or _find(module, name) != function:
        raise ShunterError(
            f"functions travel by name, and {quote(name or function)} cannot be imported by one. "
            "Use a function at the top level of a module that the workers can import, and pass it what it needs."
        )
    return f"{module}:{name}"


def _find(module: str, name: str) -> Any:
    """Among modules that are already imported: nothing is imported on a worker's word."""
    return reduce(lambda found, part: getattr(found, part, None), name.split("."), sys.modules.get(module))


def settle(future: TaskFuture, finished: Finished, database: Database) -> None:
    outcome = finished.outcome
    if finished.state == states.CANCELLED:
        return future.was_cancelled()
    if finished.state == states.SUCCESS and outcome and not future.is_command:
        result = outcome.result
    else:
        stdout, stderr = (b"".join(finished.output(database, s)).decode(errors="surrogateescape") for s in STREAMS)
        if finished.state != states.SUCCESS or outcome is None:
            failure = TaskFailed(finished.reason, outcome.exit_code if outcome else None, stdout, stderr)
            return future.fail(
                _as_raised(outcome.error, failure, outcome.cause) if outcome and outcome.error else failure
            )
        result = Completed(stdout, stderr, outcome.duration, outcome.worker)
    with suppress(InvalidStateError):
        future.set_result(result)
    return None


def _as_raised(remote: RemoteError, failure: TaskFailed, cause: str) -> BaseException:
    """The task's own exception, if its class is known here and it can be made again."""
    error: BaseException = failure
    kind = _find(remote.module, remote.name) if cause == "exception" else None
    # asyncio cannot pass a StopIteration on.
    if isinstance(kind, type) and issubclass(kind, Exception) and not issubclass(kind, StopIteration):
        with suppress(Exception):
            error = kind(*([remote.message] if remote.args is None else remote.args))
            if str(error) != remote.message:
                error.add_note(remote.message)
    error.__cause__ = RemoteTraceback(f"\n{remote.traceback.rstrip()}")
    return error
