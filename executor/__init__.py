"""Executors run attempts. They live in the process that owns the run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shunter.executor.base import Executor, Report

if TYPE_CHECKING:
    from shunter.executor.celery import CeleryExecutor
    from shunter.executor.local import LocalExecutor

__all__ = ["CeleryExecutor", "Executor", "LocalExecutor", "Report"]
BUILT_IN = {"CeleryExecutor": "shunter.executor.celery", "LocalExecutor": "shunter.executor.local"}


def __getattr__(name: str) -> Any:
    # Lazy, so that a local run does not import the Redis client.
    if name not in BUILT_IN:
        raise AttributeError(f"module 'shunter.executor' has no attribute {name!r}")
    return getattr(import_module(BUILT_IN[name]), name)
