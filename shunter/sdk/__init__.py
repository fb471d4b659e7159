"""What a task is, how it ended, how Dags are written, and what runs inside a task's process. Standard library only."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shunter.sdk.errors import ShunterError, TaskFailed
from shunter.sdk.outcome import Chunk, Outcome, RemoteError, Started
from shunter.sdk.task import Attempt, Task

if TYPE_CHECKING:
    from shunter.sdk.authoring import DAG, chain, dag, task
    from shunter.sdk.execution import Connection, Variable, xcom_pull, xcom_push
    from shunter.sdk.runtime import get_current_context
    from shunter.sdk.triggers import (
        BaseTrigger,
        DateTimeTrigger,
        FileTrigger,
        NamedTrigger,
        TimeDeltaTrigger,
        TriggerEvent,
        ask,
        defer,
    )

__all__ = [
    "DAG",
    "Attempt",
    "BaseTrigger",
    "Chunk",
    "Connection",
    "DateTimeTrigger",
    "FileTrigger",
    "NamedTrigger",
    "Outcome",
    "RemoteError",
    "ShunterError",
    "Started",
    "Task",
    "TaskFailed",
    "TimeDeltaTrigger",
    "TriggerEvent",
    "Variable",
    "ask",
    "chain",
    "dag",
    "defer",
    "get_current_context",
    "task",
    "xcom_pull",
    "xcom_push",
]


# `task` is the decorator. The module of that name is reached with `from shunter.sdk.task import ...`.
del globals()["task"]


def __getattr__(name: str) -> Any:
    """What only Dags and running tasks need is imported when it is first asked for."""
    for module in ("authoring", "triggers", "runtime", "execution") if name in __all__ else ():
        if found := getattr(import_module(f"shunter.sdk.{module}"), name, None):
            return found
    raise AttributeError(f"module 'shunter.sdk' has no attribute {name!r}")
