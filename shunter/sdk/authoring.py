"""Write Dags: `@dag`, `@task`, `>>` and `expand`."""

import functools
import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

from shunter.sdk.errors import ShunterError, quote, suggest
from shunter.sdk.task import DAG_CALL, Task
from shunter.sdk.values import check_json, seconds

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

MAX_TASKS = 100_000
#: A task's function gets those of these that it names and is not given.
CONTEXT = ("dag_id", "task_id", "run_id", "attempt", "map_index", "params", "logical_date", "ds", "event")
_OPTIONS = ("task_id", "queue", "executor", "retries", "retry_delay", "timeout", "priority", "env", "cwd")
_AIRFLOW_NAMES = {"execution_timeout": "timeout", "priority_weight": "priority"}
_WITHOUT_EFFECT = ("owner", "doc_md", "multiple_outputs")
_ID = re.compile(r"[\w.-]{1,240}")
type Function = Callable[..., Any]
type Tasks = Result | Iterable[Result]


@dataclass
class Reading:
    """What this process has seen of Dags so far."""

    dags: list[DAG] = field(default_factory=list)
    open: list[DAG] = field(default_factory=list)
    #: In a task's process, which needs its function and nothing else.
    for_a_task: bool = False
    #: A Dag and task, after which the rest of the Dag's function need not run.
    stop_at: tuple[str, str] | None = None


reading = Reading()


class _FarEnough(BaseException):
    pass


class DAG:
    """Tasks that are called within `with DAG(...)` belong to it."""

    def __init__(
        self,
        dag_id: str,
        *,
        schedule: str | timedelta | None = None,
        timezone: str | None = None,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        catchup: bool = False,
        max_active_runs: int = 16,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        description: str | None = None,
        tags: Iterable[str] = (),
        doc_md: str | None = None,
    ) -> None:
        self.dag_id = _checked_id(dag_id, "a Dag id")
        if not isinstance(schedule, str | timedelta | None):
            raise ShunterError(f"expected a cron line, a timedelta or None for the schedule, found {quote(schedule)}.")
        if not (isinstance(start_date, datetime | None) and isinstance(end_date, datetime | None)):
            raise ShunterError("expected datetimes for start_date and end_date, such as datetime(2025, 1, 31).")
        self.schedule, self.timezone, self.catchup = schedule, timezone, catchup
        self.start_date, self.end_date, self.max_active_runs = start_date, end_date, max_active_runs
        self.default_args, self.params = _checked_options(default_args or {}), dict(params or {})
        self.description, self.tags = description or doc_md, list(tags)
        check_json(self.params, "'params'")
        self.nodes: dict[str, Node] = {}
        #: The function that `@dag` made it from.
        self.body: Function | None = None
        self._repeats: dict[str, int] = {}
        frame: FrameType = sys._getframe()
        while frame.f_back and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        #: The module whose import made it, and the line there.
        self.module, self.line = frame.f_globals.get("__name__"), frame.f_lineno
        reading.dags.append(self)

    def __enter__(self) -> Self:
        reading.open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        reading.open.pop()

    def zone(self) -> ZoneInfo:
        """`timezone`, or else that of `start_date`, or else UTC."""
        from zoneinfo import ZoneInfo

        given = self.start_date and self.start_date.tzinfo
        name = self.timezone or getattr(given, "key", None) or getattr(given, "zone", None)
        if name is None and given and given.utcoffset(self.start_date):
            raise ShunterError(
                "start_date has an offset but no named time zone. Add timezone=, such as 'Europe/Paris'."
            )
        try:
            return ZoneInfo(name or "UTC")
        except KeyError, ValueError, TypeError, OSError:
            raise ShunterError(f"expected a time zone's name, such as 'Europe/Paris', found {quote(name)}.") from None

    def free_id(self, wanted: str) -> str:
        """As in Airflow, a second `load` becomes `load__1`."""
        found = wanted
        while found in self.nodes:
            self._repeats[wanted] = self._repeats.get(wanted, 0) + 1
            found = f"{wanted}__{self._repeats[wanted]}"
        return found


def dag(function: Function | str | None = None, /, **options: Any) -> Any:
    """Calling the decorated function makes the Dag. The options are those of `DAG`."""
    if not callable(function):
        return functools.partial(dag, **options, **({"dag_id": function} if function else {}))

    @functools.wraps(function)
    def build(*args: Any, **kwargs: Any) -> DAG:
        with DAG(**{"dag_id": function.__name__, "description": inspect.getdoc(function), **options}) as made:
            made.body = function
            try:  # noqa: SIM105 (one frame fewer in a traceback)
                function(*args, **kwargs)
            except _FarEnough:
                pass
        return made

    return build


@dataclass(slots=True, eq=False)
class Node:
    dag: DAG
    function: Function
    bash: bool
    task: Task


class Result:
    """Stands for a task and what it will return. Pass it to another task, or order tasks with `>>`."""

    __slots__ = ("keys", "node")

    def __init__(self, node: Node, keys: tuple[str | int, ...] = ()) -> None:
        self.node, self.keys = node, keys

    def __getitem__(self, key: str | int) -> Result:
        if not isinstance(key, str | int):
            self._too_early()
        return Result(self.node, (*self.keys, key))

    def __rshift__(self, later: Tasks) -> Tasks:
        chain(self, later)
        return later

    def __lshift__(self, earlier: Tasks) -> Tasks:
        chain(earlier, self)
        return earlier

    def __rrshift__(self, earlier: Tasks) -> Result:
        chain(earlier, self)
        return self

    def __rlshift__(self, later: Tasks) -> Result:
        chain(self, later)
        return self

    def _too_early(self, *_: object) -> NoReturn:
        raise ShunterError(
            f"what {self.node.task.id!r} returns is known only once it has run. "
            "Pass it to a task and use it there, or fan out over it with .expand()."
        )

    __iter__ = __str__ = __format__ = _too_early


def chain(*steps: Tasks) -> None:
    """Each step, a task or a list of them, comes after the one before."""
    if reading.for_a_task:
        return
    before: list[Result] = []
    for step in steps:
        these = list(step) if isinstance(step, list | tuple | set) else [step]
        for each in these:
            if not isinstance(each, Result):
                hint = f" Call it: {each.function.__name__}()." if isinstance(each, TaskFunction) else ""
                raise ShunterError(f"expected a task, or a list of them, found {type(each).__name__}.{hint}")
            for earlier in before:
                _link(earlier.node, each.node)
        before = [each for each in these if isinstance(each, Result)] or before


def _link(earlier: Node, later: Node) -> None:
    if earlier.dag is not later.dag:
        raise ShunterError(f"{earlier.task.id!r} and {later.task.id!r} are in different Dags. Put them in one.")
    later.task.after.append(str(earlier.task.id))


class TaskFunction:
    """Calling it within a Dag adds a task. `function` is the plain function, for unit tests."""

    def __init__(self, function: Function, bash: bool, options: dict[str, Any], fixed: dict[str, Any]) -> None:
        self.function, self._bash, self._options, self._fixed = function, bash, options, fixed

    def override(self, **options: Any) -> TaskFunction:
        return TaskFunction(self.function, self._bash, self._options | _checked_options(options), self._fixed)

    def partial(self, **kwargs: Any) -> TaskFunction:
        """With arguments that are the same for every task of an `expand`."""
        return TaskFunction(self.function, self._bash, self._options, self._fixed | kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Result:
        return self._add(args, kwargs, [])

    def expand(self, /, **lists: Any) -> Result:
        """A task for each item, or for each combination of several lists' items. The result is a list of theirs."""
        lists = {name: list(items) if isinstance(items, range) else items for name, items in lists.items()}
        if not lists or not all(isinstance(items, list | tuple | Result) for items in lists.values()):
            raise ShunterError("expand takes lists, or tasks that return them, by name. Give the rest to .partial().")
        return self._add((), lists, list(lists))

    def _add(self, args: tuple[Any, ...], kwargs: dict[str, Any], expand: list[str]) -> Result:
        name = getattr(self.function, "__name__", "task")
        if not reading.open:
            raise ShunterError(f"the task {name} was called outside a Dag. To run it as it is: {name}.function(...)")
        of = reading.open[-1]
        task_id = of.free_id(self._options.get("task_id", name))
        node = of.nodes[task_id] = Node(of, self.function, self._bash, Task(call=DAG_CALL, id=task_id))
        if not reading.for_a_task:
            _describe(node, of.default_args | self._options, args, self._fixed | kwargs, expand)
        elif reading.stop_at == (of.dag_id, task_id):
            raise _FarEnough
        return Result(node)


def _describe(node: Node, options: dict[str, Any], args: Any, kwargs: dict[str, Any], expand: list[str]) -> None:
    described = node.task
    _checked_id(described.id, "a task id")
    if len(node.dag.nodes) > MAX_TASKS:
        raise ShunterError(f"a Dag may have {MAX_TASKS:,} tasks, and this one has more. Split it.")
    _check_arguments(node, args, kwargs)
    refs: list[Any] = []
    described.kwargs = {"dag": node.dag.dag_id, "arguments": _without_results([args, kwargs], [], node, refs)}
    check_json(described.kwargs, f"each argument of {described.id!r}")
    described.kwargs |= {name: value for name, value in (("refs", refs), ("expand", expand)) if value}
    for name, value in options.items():
        if name == "retry_delay":
            described.kwargs[name] = seconds(value, name)
        elif name != "task_id" and value is not None:
            setattr(described, name, seconds(value, name) if name == "timeout" else value)
    described.check()


def _check_arguments(node: Node, args: Any, kwargs: dict[str, Any]) -> None:
    signature = signature_of(node.function)
    try:
        given = signature.bind_partial(*args, **kwargs).arguments
        signature.bind(
            *args, **kwargs, **{name: None for name in signature.parameters if name in CONTEXT and name not in given}
        )
    except TypeError as error:
        raise ShunterError(f"the arguments of {node.task.id!r} do not fit its function: {error}.") from None


@functools.lru_cache(64)
def signature_of(function: Function) -> inspect.Signature:
    # Annotations may name what is imported only for type checkers.
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _without_results(value: Any, path: list[str | int], node: Node, refs: list[Any]) -> Any:
    """A copy. `refs` gains the place, the task and the keys of each result that the scheduler is to put in."""
    if isinstance(value, Result):
        _link(value.node, node)
        if "expand" in value.node.task.kwargs:
            value.node.task.kwargs["gather"] = True
        refs.append([path, value.node.task.id, list(value.keys)])
        return None
    if isinstance(value, list | tuple):
        return [_without_results(item, [*path, index], node, refs) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _without_results(item, [*path, key], node, refs) for key, item in value.items()}
    return value


class TaskDecorator:
    def __init__(self, bash: bool = False) -> None:
        self._bash = bash

    @property
    def bash(self) -> TaskDecorator:
        """The function returns a command for bash, whose last line of output is the task's result."""
        return TaskDecorator(bash=True)

    @overload
    def __call__(self, function: Function, /, **options: Any) -> TaskFunction: ...

    @overload
    def __call__(self, /, **options: Any) -> Callable[[Function], TaskFunction]: ...

    def __call__(self, function: Function | None = None, /, **options: Any) -> Any:
        make = functools.partial(TaskFunction, bash=self._bash, options=_checked_options(options), fixed={})
        return make if function is None else make(function)


task = TaskDecorator()


def _checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    named = {_AIRFLOW_NAMES.get(name, name): value for name, value in options.items() if name not in _WITHOUT_EFFECT}
    for name in named:
        if name not in _OPTIONS:
            raise ShunterError(
                f"a task has no option {quote(name)}.{suggest(name, _OPTIONS)} It has {', '.join(_OPTIONS)}."
            )
    return named


def _checked_id(text: object, what: str) -> str:
    if not (isinstance(text, str) and _ID.fullmatch(text)):
        raise ShunterError(f"{what} has up to 240 letters, digits and _ . - characters, found {quote(text)}.")
    return text
