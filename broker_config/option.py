"""How a setting is declared, and the types it can have."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from shunter.sdk.errors import ShunterError
from shunter.sdk.task import check_queue
from shunter.sdk.values import parse_duration


@dataclass(frozen=True)
class Type[T]:
    """`parse` raises ValueError with a phrase that begins "expected"."""

    name: str
    parse: Callable[[str], T]


@dataclass(frozen=True)
class Option[T]:
    section: str
    key: str
    type: Type[T]
    default: str
    meaning: str
    #: Otherwise it holds for the whole installation, and every team reads the global value.
    per_team: bool = True
    secret: bool = False

    def __str__(self) -> str:
        return f"[{self.section}] {self.key}"


@cache
def all_options() -> tuple[Option[Any], ...]:
    """Every option declared in the `options` package, in the order of declaration."""
    package = import_module("shunter.broker_config.options")
    modules = [import_module(f"{package.__name__}.{found.name}") for found in iter_modules(package.__path__)]
    options = {str(each): each for module in modules for each in vars(module).values() if isinstance(each, Option)}
    return tuple(options.values())


def whole_number(low: int, high: int = 1_000_000) -> Type[int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?\d{1,18}", text) or not low <= int(text) <= high:
            raise ValueError(f"expected a whole number from {low} to {high}")
        return int(text)

    return Type("number", parse)


def duration(at_least: float = 0) -> Type[float]:
    def parse(text: str) -> float:
        seconds = parse_duration(text)
        if not at_least <= seconds <= 3660 * 86400:
            raise ValueError(f"expected a duration from {at_least:g} s to ten years")
        return seconds

    return Type("duration", parse)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "yes", "on", "false", "f", "0", "no", "off"):
        raise ValueError("expected True or False")
    return text.lower() in ("true", "t", "1", "yes", "on")


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?)\s*(?:([kmg])i?)?b?", text.lower())
    if not match:
        raise ValueError("expected bytes, or a size such as 512KiB, 16MiB or 2GiB")
    return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " "))


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"expected a JSON object ({error})") from None
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object")
    return value


def _queue(text: str) -> str:
    try:
        check_queue(text)
    except ShunterError as error:
        raise ValueError(f"expected a queue name ({error})") from None
    return text


TEXT = Type("text", str)
BOOLEAN = Type("boolean", _boolean)
SIZE = Type("size", _size)
JSON_OBJECT = Type("JSON", _json_object)
QUEUE = Type("queue name", _queue)
