"""What a Python task may ask for while it runs: variables, connections, and values of the tasks in its run.

Each question has a socket of its own, which the supervisor passes on to the worker. The supervisor sees neither
question nor answer, so the tasks that it forks later inherit no secret.
"""

import json
import socket
import sys
import time
from dataclasses import dataclass, field
from typing import Any

from shunter.sdk.channel import CHANNEL_FD, MAX_MESSAGE_BYTES
from shunter.sdk.errors import ShunterError, quote
from shunter.sdk.task import check_name
from shunter.sdk.values import check_json

RETURN_VALUE = "return_value"
#: How long a task waits out an API server that is away.
PATIENCE = 120.0
_REQUIRED: Any = object()
_SUPERVISOR = "shunter.worker.supervisor"


class Variable:
    @staticmethod
    def get(name: str, default: Any = _REQUIRED, deserialize_json: bool = False) -> Any:
        """The text of the team's variable, else of the global one."""
        check_name(name, "a variable's name")
        answer = _ask("variable", name=name)
        if not answer["found"]:
            if default is _REQUIRED:
                raise ShunterError(f"there is no variable {quote(name)}. Add it with `shunter variables set`.")
            return default
        try:
            return json.loads(answer["value"]) if deserialize_json else answer["value"]
        except json.JSONDecodeError as error:
            raise ShunterError(f"expected JSON in the variable {quote(name)}: {error}.") from None


@dataclass(frozen=True)
class Connection:
    conn_type: str
    host: str | None = None
    port: int | None = None
    schema: str | None = None
    login: str | None = None
    password: str | None = field(default=None, repr=False)
    extra: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def get(cls, name: str) -> Connection:
        """The team's connection, else the global one."""
        check_name(name, "a connection's name")
        answer = _ask("connection", name=name)
        if not answer["found"]:
            raise ShunterError(f"there is no connection {quote(name)}. Add it with `shunter connections set`.")
        return cls(**answer["value"])


def xcom_push(key: str, value: Any) -> None:
    """Store a value for the other tasks of this run."""
    check_name(key, "a value's key")
    if key == RETURN_VALUE:
        raise ShunterError(f"the key {RETURN_VALUE!r} stands for what the task returns. Return it, or use another key.")
    check_json(value, "a stored value")
    _ask("xcom-push", key=key, value=value)


def xcom_pull(task_id: str, key: str = RETURN_VALUE, default: Any = None) -> Any:
    """What a task of this run has returned, or has stored under `key`."""
    check_name(task_id, "a task id")
    check_name(key, "a value's key")
    answer = _ask("xcom-pull", task=task_id, key=key)
    return answer["value"] if answer["found"] else default


def _ask(operation: str, **question: Any) -> dict[str, Any]:
    body = json.dumps(question, ensure_ascii=False, separators=(",", ":")).encode()
    if len(body) > MAX_MESSAGE_BYTES:
        raise ShunterError(
            f"a stored value may take {MAX_MESSAGE_BYTES >> 20} MiB as JSON, found {len(body):,} bytes. "
            "Write it to storage and store its path."
        )
    deadline, pause = time.monotonic() + PATIENCE, 0.05
    while "error" in (answer := _exchange(operation.encode() + b"\n" + body)):
        if not answer.get("passing") or time.monotonic() > deadline:
            raise ShunterError(answer["error"])
        time.sleep(pause)
        pause = min(pause * 2, 2)
    return answer


def _exchange(question: bytes) -> dict[str, Any]:
    near, far = socket.socketpair()
    with near:
        with far:
            _hand_to_supervisor(far)
        try:
            near.settimeout(None)
            near.sendall(question)
            near.shutdown(socket.SHUT_WR)
            with near.makefile("rb") as answer:
                return dict(json.load(answer))
        except OSError, ValueError:
            return {"error": "the worker was too busy to pass a question on to the API server.", "passing": True}


def _hand_to_supervisor(far: socket.socket) -> None:
    # Only a fork of the supervisor has the channel. Any other process has something else under its number,
    # such as one of multiprocessing's, which imports the supervisor's module again under another name.
    main = sys.modules["__main__"]
    if main.__name__ != "__main__" or getattr(main.__spec__, "name", None) != _SUPERVISOR:
        raise ShunterError(
            "variables, connections and stored values can be used only in a running Python task's own process. "
            "Move this call into the task's function."
        )
    channel = socket.socket(fileno=CHANNEL_FD)
    try:
        channel.settimeout(None)
        socket.send_fds(channel, [b"\n"], [far.fileno()])
    finally:
        channel.detach()
