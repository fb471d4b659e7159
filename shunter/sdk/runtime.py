"""Run one task of a Dag, in the task's own process."""

import os
import signal
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import import_module
from types import CoroutineType
from typing import Any

from shunter.sdk import channel
from shunter.sdk.authoring import Node, reading, signature_of
from shunter.sdk.dag_file import import_dag_file, module_name
from shunter.sdk.errors import ShunterError, quote
from shunter.sdk.task import BUNDLE_VARIABLE
from shunter.sdk.triggers import Waiting
from shunter.sdk.values import check_json

_LAST_LINE_BYTES = 64 << 10
_context: dict[str, Any] = {}


def get_current_context() -> dict[str, Any]:
    if not _context:
        raise ShunterError("there is a context only while a Dag's task runs. Ask for it in the task's function.")
    return _context


def run_task(
    dag: str,
    file: str,
    function: str,
    arguments: list[Any],
    params: dict[str, Any],
    logical_date: float,
    shortcut: bool = False,
    index: int | None = None,
    event: Any = None,
    resume_with: dict[str, Any] | None = None,
    **_for_the_scheduler: Any,
) -> Any:
    """`function` is the id of the Dag's first task with this task's function."""
    node = _find(dag, file, function, shortcut)
    moment = datetime.fromtimestamp(logical_date, UTC)
    if node.dag.timezone or (node.dag.start_date and node.dag.start_date.tzinfo):
        moment = moment.astimezone(node.dag.zone())
    _context.update(
        dag_id=dag,
        task_id=os.environ["SHUNTER_TASK_ID"],
        run_id=int(os.environ["SHUNTER_RUN_ID"]),
        attempt=int(os.environ["SHUNTER_ATTEMPT"]),
        map_index=index,
        params=params,
        logical_date=moment,
        ds=moment.date().isoformat(),
        event=event,
    )
    signature = signature_of(node.function)
    bound = signature.bind_partial(*arguments[0], **arguments[1])
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    extra = {
        name: value
        for name, value in _context.items()
        if (takes_any or name in signature.parameters) and name not in bound.arguments
    }
    try:
        result = node.function(*arguments[0], **(extra | arguments[1] | (resume_with or {})))
        if isinstance(result, CoroutineType):
            result = import_module("asyncio").run(result)
    except Waiting as waiting:
        wait = waiting.wait
        if "event" not in signature.parameters or "event" not in extra:
            wait.resume_with = None
        if wait.trigger and wait.trigger.startswith(f"{module_name(file)}."):
            wait.file = file
        check_json([wait.arguments, wait.resume_with], "each argument of a trigger or a resumed task")
        channel.send({"wait": asdict(wait)})
        return None
    return _run_bash(result) if node.bash else result


def _find(dag: str, file: str, function: str, shortcut: bool) -> Node:
    reading.for_a_task, reading.stop_at = True, (dag, function) if shortcut else None
    import_dag_file(os.environ[BUNDLE_VARIABLE], file)
    for each in reading.dags:
        if each.dag_id == dag and function in each.nodes:
            return each.nodes[function]
    raise ShunterError(f"this worker's {file} has no task {function!r} in a Dag {dag!r}. Has the file changed?")


def _run_bash(command: object) -> str | None:
    if not isinstance(command, str) or not command.strip():
        raise ShunterError(f"a @task.bash function must return a command, found {quote(command)}.")
    sys.stdout.flush()
    reader, writer = os.pipe()
    pid = os.posix_spawnp(
        "bash",
        ["bash", "-c", command],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)],
        setsigdef=[signal.SIGPIPE],
    )
    os.close(writer)
    tail = b""
    while data := os.read(reader, 1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        tail = (tail + data)[-_LAST_LINE_BYTES:]
    if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise SystemExit(code if code > 0 else 128 - code)
    return tail.rstrip().rpartition(b"\n")[2].decode(errors="backslashreplace") or None
