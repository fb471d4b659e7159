"""Checks on the values that users hand to tasks."""

import math
import re
from contextlib import suppress
from datetime import timedelta

from shunter.sdk.errors import ShunterError, quote

#: Seconds, a timedelta, or text such as `5m`.
Duration = float | timedelta | str
MAX_NESTING = 64
_MAX_SECONDS = 3660 * 86400
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|d|)")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `90s`, `5m`, `2h` or `7d`."""
    match = _DURATION.fullmatch(text.strip().lower())
    if not match:
        raise ValueError("expected seconds, or a duration such as 90s, 5m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def seconds(duration: Duration, what: str) -> float:
    with suppress(ValueError, TypeError):
        given = parse_duration(duration) if isinstance(duration, str) else duration
        found = given.total_seconds() if isinstance(given, timedelta) else float(given)
        if 0 <= found <= _MAX_SECONDS:
            return found
    raise ShunterError(
        f"{what!r} must be seconds, a timedelta or text such as '5m', up to ten years; found {quote(duration)}."
    )


def check_json(value: object, what: str, depth: int = 0) -> None:
    """Refuse whatever JSON would drop or silently change. Tuples pass, and arrive as lists."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise ShunterError(f"{what} must be valid Unicode, found {quote(value)}. Encode raw bytes as base64.")
    elif value is None or isinstance(value, int):
        return
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ShunterError(f"{what} must be JSON, which has no {value}. Use None or a string.")
    elif depth >= MAX_NESTING:
        raise ShunterError(f"{what} may nest {MAX_NESTING} levels deep, found more. Flatten it.")
    elif isinstance(value, list | tuple):
        for item in value:
            check_json(item, what, depth + 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise ShunterError(f"{what} must be JSON, whose keys are strings, found {quote(key)}. Use str(key).")
            check_json(key, what)
            check_json(item, what, depth + 1)
    else:
        raise ShunterError(
            f"{what} must be JSON (None, bool, int, float, str, list or dict), found {type(value).__name__}. "
            "Convert it, or pass a path to it."
        )
