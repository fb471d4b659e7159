"""Run a task's function in the task's own process, and tell the supervisor how it went."""

import json
import sys
import traceback
from importlib import import_module
from types import CoroutineType
from typing import Any

from shunter.sdk import channel
from shunter.sdk.errors import ShunterError
from shunter.sdk.values import check_json

_MAX_ERROR_CHARACTERS = 64 << 10


def run_call(path: str, arguments: bytes) -> int:
    """Call `module:function` with JSON `[args, kwargs]`. Returns the process's exit code."""
    try:
        function = load_function(path)
    except BaseException as error:
        return _report(error, f"cannot import {path}")
    try:
        args, kwargs = json.loads(arguments.decode())
        result = function(*args, **kwargs)
        if isinstance(result, CoroutineType):
            result = import_module("asyncio").run(result)
        if result is not None:
            check_json(result, "the result")
            channel.send({"result": result})
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        return _report(stop)
    except BaseException as error:
        return _report(error)
    return 0


def load_function(path: str) -> Any:
    module, _, name = path.partition(":")
    found: Any = sys.modules.get(module) or import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _report(error: BaseException, stage: str | None = None) -> int:
    frames = error.__traceback__.tb_next if error.__traceback__ else None  # The first frame is ours.
    text = "".join(traceback.format_exception(type(error), error, frames))
    sys.stderr.write(text)
    described = {
        "module": type(error).__module__,
        "name": type(error).__qualname__,
        "message": str(error)[:_MAX_ERROR_CHARACTERS],
        "traceback": text[-_MAX_ERROR_CHARACTERS:],
    }
    try:
        check_json(error.args, "arguments")
        channel.send({"error": {**described, "args": error.args}, "stage": stage})
    except ShunterError:
        channel.send({"error": described, "stage": stage})
    return 1
