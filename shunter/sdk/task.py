"""A task is what the user asks for. An attempt is one try at it."""

import re
from dataclasses import dataclass, field, fields
from types import NoneType
from typing import Any

from shunter.sdk.errors import ShunterError, quote
from shunter.sdk.values import check_json

MAX_NAME_LENGTH = 256
MAX_TASK_BYTES = 1 << 20
MAX_PRIORITY = 1_000_000
MAX_RETRIES = 1000
MAX_TIMEOUT = 366 * 86400
#: The `call` of every task of a Dag.
DAG_CALL = "shunter.sdk.runtime:run_task"
#: Tells such a task where the worker has its bundle.
BUNDLE_VARIABLE = "SHUNTER_BUNDLE_PATH"

_CALL = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
# A queue is a Redis key under its own name, so it must not be one that Celery or Shunter uses.
_RESERVED_QUEUE = re.compile(r"shunter:|_kombu|celery-task|unacked(_index|_mutex)?$")
_TYPES: tuple[tuple[str, tuple[type, ...], str], ...] = (
    ("call", (str, NoneType), "text such as 'package.module:function'"),
    ("args", (list, tuple), "a list"),
    ("kwargs", (dict,), "a dict of arguments by name"),
    ("env", (dict,), "a dict of variables by name"),
    ("after", (list, tuple), "a list of task ids"),
)


@dataclass(slots=True)
class Task:
    """A shell command (a string), a program with arguments (a list), or a `module:function` call."""

    command: str | list[str] | None = None
    call: str | None = None
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    id: str | None = None
    queue: str | None = None
    executor: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    timeout: float | None = None
    retries: int = 0
    priority: int = 0
    after: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Raise ShunterError unless this task can be sent."""
        self._check_types()
        if (self.command is None) == (self.call is None):
            found = "neither" if self.call is None else "both"
            raise ShunterError(f"expected either 'command' or 'call', found {found}. Give exactly one.")
        if self.call is None:
            self._check_command()
        else:
            self._check_call(self.call)
        if self.id is not None:
            check_name(self.id, "a task id")
        if self.queue is not None:
            check_queue(self.queue)
        if self.cwd is not None:
            _check_os_text(self.cwd, "'cwd'")
        for name, value in self.env.items():
            _check_variable(name, value)
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and 0 < self.timeout <= MAX_TIMEOUT):
            raise ShunterError(
                f"'timeout' must be above 0 seconds and at most a year, found {quote(self.timeout)}. "
                "Leave it out for no limit."
            )
        _check_range(self.retries, "retries", 0, MAX_RETRIES)
        _check_range(self.priority, "priority", -MAX_PRIORITY, MAX_PRIORITY)

    def _check_types(self) -> None:
        for name, kinds, expected in _TYPES:
            if not isinstance(value := getattr(self, name), kinds):
                # The value may be a secret, so it is not quoted.
                raise ShunterError(f"'{name}' must be {expected}, found {type(value).__name__}.")
        for name in self.after:
            check_name(name, "a task id in 'after'")
        if self.executor is not None:
            check_name(self.executor, "'executor'")

    def _check_command(self) -> None:
        if self.args or self.kwargs:
            raise ShunterError("'args' and 'kwargs' go with 'call'. Put a program's arguments in the 'command' list.")
        words = self.command if isinstance(self.command, list) else [self.command]
        for word in words:
            _check_os_text(word, "'command'")
        if not words or not str(words[0]).strip():
            raise ShunterError("'command' is empty. Give a shell command, or a list of a program and its arguments.")

    def _check_call(self, call: str) -> None:
        if not _CALL.fullmatch(call):
            raise ShunterError(f"'call' must look like 'package.module:function', found {quote(call)}.")
        if call.startswith("__main__:"):
            raise ShunterError(
                f"workers cannot import {quote(call)}: it is defined in the running script. "
                "Move it to a module that the workers can import."
            )
        check_json(self.args, "'args'")
        check_json(self.kwargs, "'kwargs'")

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set: the task as a line of a task file."""
        return {name: value for name in TASK_FIELDS if (value := getattr(self, name))}

    @property
    def label(self) -> str:
        """The function or program, without arguments, which may be secret."""
        if self.call == DAG_CALL:
            return f"{self.kwargs.get('dag')}.{self.kwargs.get('function')}"
        if isinstance(self.command, str):
            word = self.command.split(None, 1)[0]
            return "sh" if "=" in word else word[:MAX_NAME_LENGTH]
        return self.command[0][:MAX_NAME_LENGTH] if self.command else str(self.call)


TASK_FIELDS = tuple(each.name for each in fields(Task))


@dataclass(slots=True)
class Attempt:
    """One try at a task. Executors know it by `id`, which is never used for another."""

    id: str
    task: Task
    run: str = ""
    number: int = 1
    team: str | None = None
    #: Rises each time the run changes hands, so that a former owner cannot take its attempts back.
    fence: int = 0
    #: Gets its worker a token for the Execution API. It reaches neither the task's process nor Flower.
    grant: str | None = field(default=None, repr=False)
    #: For a Dag's task: the name of its bundle, and the commit that its run is pinned to.
    bundle: tuple[str, str | None] | None = None


def check_name(name: str, what: str) -> None:
    if not isinstance(name, str) or not name.isprintable():
        raise ShunterError(f"{what} must be printable text, found {quote(name)}.")
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ShunterError(f"{what} must have 1 to {MAX_NAME_LENGTH} characters, found {len(name)}: {quote(name)}.")


def check_queue(name: str) -> None:
    check_name(name, "a queue name")
    if "," in name or name != name.strip():
        raise ShunterError(
            f"a queue name has no comma and no space at either end, found {quote(name)}. Name one queue."
        )
    if _RESERVED_QUEUE.match(name):
        raise ShunterError(f"the queue name {quote(name)} is reserved for the broker's own use. Choose another.")


def _check_os_text(text: object, what: str) -> None:
    if not isinstance(text, str) or "\0" in text:
        raise ShunterError(f"{what} must be text without NUL characters, found {quote(text)}.")
    check_json(text, what)


def _check_variable(name: str, value: object) -> None:
    _check_os_text(name, "a name in 'env'")
    if not name or "=" in name:
        raise ShunterError(f"a name in 'env' must not be empty or hold '=', found {quote(name.partition('=')[0])}.")
    try:
        _check_os_text(value, "")
    except ShunterError:
        # The value may be a secret, so it is not quoted.
        raise ShunterError(f"the value of {quote(name)} in 'env' must be text without NUL characters.") from None


def _check_range(value: object, name: str, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise ShunterError(f"'{name}' must be a whole number from {low} to {high}, found {quote(value)}.")
