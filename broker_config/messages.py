"""Attempts as Celery messages (protocol 2, in kombu's envelope), and outcomes as Celery result records."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from shunter.sdk import Attempt, Chunk, Outcome, ShunterError, Task
from shunter.sdk.errors import quote

FORMAT = 1
_EMBED = msgspec.Raw(b'{"callbacks":null,"errbacks":null,"chain":null,"chord":null}')
_encode = msgspec.json.Encoder().encode


def priority_band(priority: int) -> int:
    """One of kombu's four Redis lists for a queue. Lower is served first."""
    return 0 if priority >= 10 else 3 if priority > 0 else 6 if priority == 0 else 9


class _Payload(msgspec.Struct, omit_defaults=True):
    format: int
    task: Task
    run: str = ""
    number: int = 1
    team: str | None = None
    grant: str | None = None
    bundle: tuple[str, str | None] | None = None


class Declined(Exception):
    """Raised in the process of a refereed task that was not admitted. Another copy may be running."""


class Kind:
    """A Celery task name, and how its arguments map to an attempt. This one is Shunter's own."""

    name = "shunter.run"
    #: Whether an attempt that may have started can be sent again when its worker is lost.
    redeliver = True
    #: Whether something else admits only one copy of a task, as Airflow's API does. Then a broker that has lost an
    #: attempt tells its owner instead of being sent it again, and a copy that has lost its lease runs on.
    refereed = False

    def arguments(self, attempt: Attempt) -> list[Any]:
        task = attempt.task.to_dict()
        payload = {"format": FORMAT, "task": task, "run": attempt.run, "number": attempt.number, "team": attempt.team}
        return [{**payload, "grant": attempt.grant, "bundle": attempt.bundle} if attempt.grant else payload]

    def attempt(self, attempt_id: str, arguments: list[Any], team: str | None) -> Attempt:
        """The inverse, on a worker of `team`. Raises ValueError or ShunterError for what must not run."""
        if len(arguments) != 1 or not isinstance(arguments[0], dict):
            raise ValueError("expected one argument, an object")
        if (found := arguments[0].get("format")) != FORMAT:
            raise ValueError(f"expected format {FORMAT}, found {quote(found)}; upgrade workers before submitters")
        payload = msgspec.convert(arguments[0], _Payload)
        payload.task.check()
        # A global worker may run a team's task: a team can use the global executors.
        if team is not None and payload.team != team:
            raise ValueError(f"it is not a task of the team {team!r}")
        return Attempt(
            attempt_id, payload.task, payload.run, payload.number, payload.team, 0, payload.grant, payload.bundle
        )

    def describe(self, attempt: Attempt) -> tuple[str, str]:
        """A name and a line of detail for Flower. Neither may hold a secret."""
        return attempt.task.label, f"run {attempt.run}, task {attempt.task.id}, attempt {attempt.number}"


def message_parts(kind: Kind, attempt: Attempt) -> tuple[dict[str, Any], bytes]:
    """The headers and body of an attempt's message."""
    headers = {"shunter": FORMAT, "task": kind.name, "id": attempt.id, "lang": "py", "argsrepr": "(...)"}
    return headers, _encode([kind.arguments(attempt), {}, _EMBED])


def encode_message(kind: Kind, attempt: Attempt, queue: str) -> bytes:
    """An element of a Redis queue. The same attempt always gives the same bytes, so a cancel can remove it."""
    headers, body = message_parts(kind, attempt)
    properties = {
        "correlation_id": attempt.id,
        "delivery_tag": attempt.id,
        "delivery_mode": 2,
        "delivery_info": {"exchange": "", "routing_key": queue},
        "priority": priority_band(attempt.task.priority),
    }
    return _encode(
        {
            "headers": headers,
            "properties": properties,
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "body": body.decode(),
        }
    )


class _Headers(msgspec.Struct):
    task: str


class _Properties(msgspec.Struct):
    body_encoding: str | None = None


class _Envelope(msgspec.Struct):
    headers: _Headers
    properties: _Properties
    body: str


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_body = msgspec.json.Decoder(tuple[list[Any], msgspec.Raw, msgspec.Raw]).decode


def decode_message(message: bytes, attempt_id: str, kinds: dict[str, Kind], team: str | None) -> tuple[Kind, Attempt]:
    """Raises ShunterError, with the reason, for a message that this worker must not run."""
    try:
        envelope = _decode_envelope(message)
        kind = kinds.get(envelope.headers.task)
        if kind is None:
            raise ValueError(f"expected the Celery task {' or '.join(kinds)}, found {quote(envelope.headers.task)}")
        body = base64.b64decode(envelope.body) if envelope.properties.body_encoding == "base64" else envelope.body
        return kind, kind.attempt(attempt_id, _decode_body(body)[0], team)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ShunterError(str(error)) from None


def encode_chunk(chunk: Chunk) -> bytes:
    """A line of JSON, then the bytes as they were written."""
    return _encode((chunk.delivery, chunk.stream, chunk.offset, chunk.cut)) + b"\n" + chunk.data


def decode_chunk(attempt_id: str, encoded: bytes) -> Chunk:
    header, _, data = encoded.partition(b"\n")
    delivery, stream, offset, cut = msgspec.json.decode(header)
    return Chunk(attempt_id, delivery, stream, offset, data, cut)


@dataclass(slots=True)
class ResultRecord:
    """What Celery's result backends store for a task."""

    task_id: str
    status: str
    result: Any
    traceback: str | None
    date_done: datetime
    children: tuple[()] = ()


def result_record(outcome: Outcome) -> ResultRecord:
    now = datetime.now(UTC)
    if outcome.state == "success":
        return ResultRecord(outcome.attempt, "SUCCESS", outcome, None, now)
    if outcome.error and (outcome.error.module, outcome.error.name) == (Declined.__module__, Declined.__name__):
        return ResultRecord(outcome.attempt, "STARTED", None, None, now)  # A final state would fail the other copy.
    error = {"exc_module": "shunter.sdk", "exc_type": "TaskFailed", "exc_message": [outcome.reason], "outcome": outcome}
    status = "REVOKED" if outcome.state == "cancelled" else "FAILURE"
    return ResultRecord(outcome.attempt, status, error, outcome.error.traceback if outcome.error else None, now)
