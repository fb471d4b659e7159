"""The Airflow provider: a thin adapter over shunter.executor and shunter.worker."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shunter.airflow.executor import CeleryExecutor

__all__ = ["CeleryExecutor"]


def __getattr__(name: str) -> Any:
    # Lazy: Airflow imports this package during its own import, and a worker's main process does without Airflow.
    if name != "CeleryExecutor":
        raise AttributeError(f"module 'shunter.airflow' has no attribute {name!r}")
    return import_module("shunter.airflow.executor").CeleryExecutor
