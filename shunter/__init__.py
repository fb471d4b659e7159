"""Run commands and Python functions on Celery workers, routed by queue and team."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shunter.client import Client, Completed
    from shunter.sdk import ShunterError, Task, TaskFailed

__all__ = ["Client", "Completed", "ShunterError", "Task", "TaskFailed"]


def __getattr__(name: str) -> Any:
    # Lazy, so that a task's process and `shunter --help` pay for no database or broker library.
    if name not in __all__:
        raise AttributeError(f"module 'shunter' has no attribute {name!r}")
    return getattr(import_module("shunter.client" if name in ("Client", "Completed") else "shunter.sdk"), name)
