"""Wait without a slot: for a trigger with `defer`, or for a person with `ask`."""

import os
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from typing import Any, NoReturn

from shunter.sdk.errors import ShunterError, quote
from shunter.sdk.outcome import Wait
from shunter.sdk.values import Duration, seconds

# Timers run by a clock that stands still while the host sleeps.
_LONGEST_SLEEP = 600


@dataclass
class TriggerEvent:
    #: JSON. The task gets it as `event`. None arrives as True, because None means "not yet".
    payload: Any = True


class BaseTrigger:
    """Subclasses define `run`. It may be started again from the top, on another triggerer."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        """The class's path, and JSON arguments that make the trigger again. By default, its attributes."""
        return f"{type(self).__module__}.{type(self).__qualname__}", vars(self)

    def run(self) -> AsyncIterator[TriggerEvent]:
        """An `async def` that yields an event, and never blocks."""
        raise NotImplementedError(f"{type(self).__name__} needs an `async def run(self)` that yields a TriggerEvent")


class DateTimeTrigger(BaseTrigger):
    """Its event is the moment, in ISO 8601."""

    def __init__(self, moment: datetime | float) -> None:
        if isinstance(moment, datetime) and moment.tzinfo is None:
            raise ShunterError(f"expected a datetime with a time zone, found {moment}. Give it a tzinfo.")
        self.moment = moment.timestamp() if isinstance(moment, datetime) else float(moment)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while (left := self.moment - time.time()) > 0:
            await import_module("asyncio").sleep(min(left, _LONGEST_SLEEP))
        yield TriggerEvent(datetime.fromtimestamp(self.moment, UTC).isoformat())


class TimeDeltaTrigger(BaseTrigger):
    def __init__(self, delta: Duration) -> None:
        self.moment = time.time() + seconds(delta, "delta")

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return DateTimeTrigger(self.moment).serialize()


class FileTrigger(BaseTrigger):
    """Waits on the triggerer's host for a path, which may have `*` in it. Its event is the path found."""

    def __init__(self, filepath: str | os.PathLike[str], poke_interval: Duration = 1) -> None:
        self.filepath = os.path.abspath(filepath)
        self.poke_interval = max(0.05, seconds(poke_interval, "poke_interval"))

    async def run(self) -> AsyncIterator[TriggerEvent]:
        asyncio = import_module("asyncio")
        while not (found := await asyncio.to_thread(self._find)):
            await asyncio.sleep(self.poke_interval)
        yield TriggerEvent(min(found))

    def _find(self) -> list[str]:
        return [self.filepath] if os.path.exists(self.filepath) else import_module("glob").glob(self.filepath)


class NamedTrigger(BaseTrigger):
    """One that only the triggerer can import: a plugin's trigger type, or a class path."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self._name, self._arguments = name, arguments

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return self._name, self._arguments


class Waiting(BaseException):
    """Ends the task's function. It is no Exception, so that `except Exception` lets it pass."""

    def __init__(self, wait: Wait) -> None:
        super().__init__("only a Dag's task can defer or ask")
        self.wait = wait


def defer(
    trigger: BaseTrigger, *, timeout: Duration | None = None, kwargs: Mapping[str, Any] | None = None
) -> NoReturn:
    """Give up the slot until the trigger fires.

    A function with an `event` parameter is then called again, with the event and `kwargs`. For any other, the event is
    the task's result.
    """
    if not isinstance(trigger, BaseTrigger):
        raise ShunterError(f"expected a trigger, such as TimeDeltaTrigger('5m'), found {quote(trigger)}.")
    path, arguments = trigger.serialize()
    if "<locals>" in path:
        raise ShunterError(f"the triggerer cannot import {type(trigger).__name__}. Move it to the top of its module.")
    raise Waiting(Wait(path, arguments, timeout=_limit(timeout), resume_with=dict(kwargs or {})))


def ask(
    question: str,
    *,
    options: Iterable[str] | None = None,
    default: str | None = None,
    timeout: Duration | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> NoReturn:
    """As `defer`, with a person's answer as the event. After `timeout` it is `default`, or else the task fails."""
    choices = None if options is None else list(options)
    if isinstance(options, str) or not all(
        isinstance(text, str) for text in (question, "" if default is None else default, *(choices or ()))
    ):
        raise ShunterError("expected text for the question and the default, and a list of texts for the options.")
    if choices and default is not None and default not in choices:
        raise ShunterError(f"the default {quote(default)} is not among the options. Add it.")
    raise Waiting(
        Wait(
            question=question,
            options=choices or None,
            default=default,
            timeout=_limit(timeout),
            resume_with=dict(kwargs or {}),
        )
    )


def _limit(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds(timeout, "timeout")
