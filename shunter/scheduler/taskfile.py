"""Read a task file: a shell command a line, or a JSON object a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

import msgspec

from shunter.sdk.errors import ShunterError, quote, suggest
from shunter.sdk.task import MAX_TASK_BYTES, TASK_FIELDS, Task
from shunter.sdk.values import parse_duration

_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_LOOKS_LIKE_JSON = re.compile(r'\{\s*"\w+"\s*:|\[\s*(\{|$)')
_PASTED_SPACE = re.compile(r"[\w./-]*\xa0")
_EXPECTED = {
    "command": "text for the shell, or a list of texts",
    "args": "a list",
    "kwargs": "an object",
    "env": "an object whose values are texts",
    "after": "a list of ids",
    "timeout": 'seconds, or a duration such as "5m"',
    "retries": "a whole number",
    "priority": "a whole number",
}


class BadTask(ShunterError):
    """`seq` is the task's line."""

    def __init__(self, seq: int, problem: object) -> None:
        super().__init__(str(problem))
        self.seq = seq


def open_task_file(file: str | int) -> TextIO:
    try:
        return open(file, encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise ShunterError(
            f"cannot read the task file {quote(file, 300)}: {error.strerror}. To run one command: shunter run -- CMD"
        ) from None


def read_tasks(file: TextIO, as_json: bool, defaults: Mapping[str, Any]) -> Iterator[tuple[int, Task]]:
    """Each checked task with its line number. `defaults` are for the keys that a line leaves out."""
    parse = _parse_object if as_json else _parse_command
    for number, line in enumerate(iter(lambda: file.readline(MAX_TASK_BYTES + 2), ""), start=1):
        try:
            if len(line) > MAX_TASK_BYTES + 1:
                raise ShunterError(f"a task may take {MAX_TASK_BYTES >> 20} MiB, and this line is longer. Pass a path.")
            # A mark in mid-file is what joining two files leaves.
            text = line.lstrip("\ufeff").strip(" \t\n")
            if _NOT_UTF8.search(text):
                raise ShunterError("expected UTF-8 text, found other bytes. Save the file as UTF-8.")
            if text and not text.isspace() and not text.startswith("#"):
                task = parse(text, defaults)
                task.check()
                yield number, task
        except ShunterError as error:
            raise BadTask(number, error) from None


def _parse_command(text: str, defaults: Mapping[str, Any]) -> Task:
    if text.endswith("\\") and (len(text) - len(text.rstrip("\\"))) % 2:
        raise ShunterError("expected a whole command, found one that ends in a backslash. Join it with the next line.")
    if text[0] in "{[" and _LOOKS_LIKE_JSON.match(text):
        raise ShunterError("expected a shell command, found JSON. Name the file .jsonl, or give --format jsonl.")
    if "\xa0" in text and _PASTED_SPACE.match(text):
        raise ShunterError("expected a space at the program's name, found a no-break space. Type it again.")
    return Task(text, **defaults)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ShunterError(f"the key {quote(key)} appears twice. Keep one.")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def _parse_json(text: str) -> Any:
    advice = "Put each task on one line." if text[0] in '{["' else "Start a comment with #, or give --format lines."
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        cause = f"column {error.colno}: {error.msg.removesuffix(' at')}"
    except RecursionError:
        cause, advice = "it nests too deeply", "Flatten it."
    except ValueError:
        cause, advice = "a number has too many digits", "Pass it as text."
    raise ShunterError(f"expected one JSON object on the line ({cause}). {advice}")


def _parse_object(text: str, defaults: Mapping[str, Any]) -> Task:
    given = _parse_json(text)
    if not isinstance(given, dict):
        raise ShunterError(f'expected a JSON object such as {{"command": "..."}}, found a {type(given).__name__}.')
    values = dict(defaults)
    for key, value in given.items():
        if key not in TASK_FIELDS:
            raise ShunterError(
                f"unknown key {quote(key)}.{suggest(key, TASK_FIELDS)} The keys are {', '.join(TASK_FIELDS)}."
            )
        if value is not None:
            values[key] = _as_meant(key, value)
    try:
        return msgspec.convert(values, Task)
    except msgspec.ValidationError as error:
        key = re.findall(r"`\$\.(\w+)", str(error))[-1]
        found = re.findall(r"got `(\w+)`", str(error))
        raise ShunterError(
            f"{key!r} must be {_EXPECTED.get(key, 'text')}, found {found[0] if found else error}."
        ) from None


def _as_meant(key: str, value: Any) -> Any:
    """Ids may be numbers, as the default ones are; a table's export writes 2 as 2.0; a timeout may have a unit."""
    if key == "id" and type(value) is int:
        return str(value)
    if key in ("retries", "priority") and type(value) is float and value.is_integer():
        return int(value)
    if key == "after" and isinstance(value, list):
        return [str(each) if type(each) is int else each for each in value]
    if key == "timeout" and isinstance(value, str):
        try:
            return parse_duration(value)
        except ValueError as error:
            raise ShunterError(f"'timeout': {error}, found {quote(value)}.") from None
    return value
