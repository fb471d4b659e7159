"""Parse one Dag file, in a process that the Dag processor has started for it."""

import dis
import faulthandler
import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib.util import decode_source
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from shunter.sdk.authoring import DAG, Function, TaskDecorator, TaskFunction, chain, reading
from shunter.sdk.dag_file import import_dag_file, module_name
from shunter.sdk.errors import ShunterError, quote

# Below this, running all of a Dag's function in each task's process costs too little to avoid.
_LARGE_DAG = 100


def parse(root: str, file: str, report: str) -> None:
    """Writes JSON to the path `report`. If the process is ended first, `report.stack` says where it was."""
    stack = os.open(f"{report}.stack", os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGTERM, stack, all_threads=False, chain=True)
    leave = os._exit

    def leave_noted(status: int) -> NoReturn:
        faulthandler.dump_traceback(stack, all_threads=False)
        leave(status)

    os._exit = leave_noted
    opened: set[str] = set()

    def note_reads(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
            opened.add(str(args[0]))

    sys.addaudithook(note_reads)
    found: dict[str, Any] = {}
    line = None
    try:
        source = decode_source(import_dag_file(root, file))
        dags = []
        for each in reading.dags:
            if each.module == module_name(file):
                line = each.line
                dags.append(_serialize(each, file))
        found = {"source": source, "dags": dags}
    except BaseException as error:
        found = {"line": _line(error, os.path.join(root, file)) or line, "error": _explain(error, root, file)}
    opened.update(
        str(vars(module).get("__file__")) for module in list(sys.modules.values()) if type(module) is ModuleType
    )
    found["inputs"] = [path.removeprefix(f"{root}/") for path in list(opened) if path.startswith(f"{root}/")]
    with open(report, "w", errors="replace", encoding="utf-8") as out:
        json.dump(found, out, ensure_ascii=False, default=repr)
    leave(0)  # A thread that the file has started must not keep the process.


def _places(error: BaseException) -> list[tuple[str, int | None]]:
    places: list[tuple[str, int | None]] = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return [*places, (str(error.filename), error.lineno)] if isinstance(error, SyntaxError) else places


def _line(error: BaseException, path: str) -> int | None:
    return next((line for where, line in reversed(_places(error)) if where == path), None)


def _explain(error: BaseException, root: str, file: str) -> str:
    if isinstance(error, SystemExit):
        text = f"it called exit({quote(error.code)}) while it was imported"
    elif isinstance(error, ShunterError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    ours = [(where.removeprefix(f"{root}/"), line) for where, line in _places(error) if where.startswith(f"{root}/")]
    return f"{text} (in {ours[-1][0]}, line {ours[-1][1]})" if ours and ours[-1][0] != file else text


def _serialize(dag: DAG, file: str) -> dict[str, Any]:
    can_stop = _can_stop_early(dag)
    shared: dict[tuple[Function, bool], dict[str, Any]] = {}
    for task_id, node in dag.nodes.items():
        if (node.function, node.bash) not in shared:
            shortcut = can_stop and _stands_alone(node.function)
            shared[node.function, node.bash] = {"file": file, "function": task_id, "shortcut": shortcut}
        node.task.kwargs |= shared[node.function, node.bash]
        node.task.after = list(dict.fromkeys(node.task.after))
    zone = dag.zone()

    def moment(date: datetime | None) -> float | None:
        return (date if date.tzinfo else date.replace(tzinfo=zone)).timestamp() if date else None

    schedule = dag.schedule.total_seconds() if isinstance(dag.schedule, timedelta) else dag.schedule
    return {
        "dag_id": dag.dag_id,
        "line": dag.line,
        "tasks": [node.task.to_dict() for node in dag.nodes.values()],
        "timetable": {
            "schedule": schedule,
            "timezone": zone.key,
            "start": moment(dag.start_date),
            "end": moment(dag.end_date),
            "catchup": dag.catchup,
        },
        "max_active_runs": dag.max_active_runs,
        "params": dag.params,
        "description": dag.description,
        "tags": dag.tags,
    }


def _can_stop_early(dag: DAG) -> bool:
    """Whether a task's process loses nothing when it leaves the Dag's function once its own function is defined."""
    body = dag.body
    if (
        len(dag.nodes) < _LARGE_DAG
        or not isinstance(body, FunctionType)
        or body.__closure__
        or body.__code__.co_argcount
    ):
        return False
    of_tasks = {getattr(node.function, "__code__", None) for node in dag.nodes.values()}
    return all(_only_adds_tasks(body.__globals__, each) for each in _instructions(body.__code__, of_tasks))


def _stands_alone(function: Function) -> bool:
    """Whether it holds on to no variable of the Dag's function."""
    if not isinstance(function, FunctionType) or function.__closure__:
        return False
    return all(map(_is_constant, [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]))


def _only_adds_tasks(module: dict[str, Any], instruction: dis.Instruction) -> bool:
    """Any other global or import, such as a list, a module or a helper, may be a way to change shared state."""
    if instruction.opname == "LOAD_GLOBAL":
        value = module.get(instruction.argval)
        return (
            _is_constant(value)
            or isinstance(value, TaskFunction | TaskDecorator)
            or value is chain
            or value is timedelta
        )
    return instruction.opname not in ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME")


def _is_constant(value: object) -> bool:
    return value is None or isinstance(value, str | int | float | bytes | timedelta | datetime)


def _instructions(code: CodeType, of_tasks: set[Any]) -> Iterator[dis.Instruction]:
    """With those of the helpers and comprehensions within it, but not those of its tasks."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant not in of_tasks:
            yield from _instructions(constant, of_tasks)
