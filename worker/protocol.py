"""What a runner and its supervisor say to each other: batches, each behind its length."""

from collections.abc import Sequence
from typing import Any

import msgspec

#: In the environment of each task, and of the supervisor and all below it. They tell whose a stray process is.
ATTEMPT_VARIABLE = "SHUNTER_ATTEMPT_ID"
SUPERVISOR_VARIABLE = "SHUNTER_SUPERVISOR"


class _Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    job: int


class Start(_Message):
    command: str | list[str] | None
    call: str | None
    arguments: bytes
    env: dict[str, str]
    cwd: str | None
    timeout: float | None
    #: Output that outgrows memory goes to this path, plus `.stdout` or `.stderr`.
    spool: str
    #: Why it cannot be started.
    refusal: str | None = None


class Stop(_Message):
    signal: int
    grace: float


class Progress(_Message):
    pid: int
    #: Bytes of stdout and of stderr in their files.
    sizes: tuple[int, int]


class Captured(msgspec.Struct, array_like=True, gc=False):
    in_file: int
    total: int
    #: The last bytes, when they are not in the file.
    tail: bytes
    problem: str | None


class Ended(_Message):
    #: The exit code, or minus the signal.
    code: int | None = None
    duration: float = 0.0
    start_error: str | None = None
    timed_out: bool = False
    stopped: bool = False
    #: The last message on a Python task's channel.
    said: bytes = b""
    output: tuple[Captured, Captured] | None = None


class Setup(msgspec.Struct):
    kill_grace: float
    file_limit: int
    #: Where tasks start.
    directory: str
    #: Modules to import once, before any task is forked.
    preload: list[str]
    capture_output: bool = True


Order = Start | Stop
Report = Progress | Ended
_encode = msgspec.msgpack.Encoder().encode


def frame(batch: Sequence[_Message]) -> bytes:
    data = _encode(batch)
    return len(data).to_bytes(4) + data


class Unframer[T]:
    def __init__(self, messages: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(list[messages]).decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[T]:
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            messages += self._decode(buffer[4:end])
            del buffer[:end]
        return messages
