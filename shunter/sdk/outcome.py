"""What an executor reports of an attempt: its start, its output and its end."""

from dataclasses import dataclass, field
from typing import Any, Literal

State = Literal["success", "failed", "cancelled"]
Cause = Literal["exit", "signal", "timeout", "exception", "not_started", "worker_lost", "cancelled"]
Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")


@dataclass(slots=True)
class Started:
    attempt: str
    worker: str
    #: Tells apart the starts of one attempt, which is sent again when its worker is lost.
    #: It is the time of the start, in milliseconds since 1970.
    delivery: int


@dataclass(slots=True)
class Chunk:
    """A piece of output. Pieces may repeat or overlap; a gap in the offsets is a cut."""

    attempt: str
    delivery: int
    stream: Stream
    offset: int
    data: bytes = b""
    #: Why bytes are missing before this piece, and where they can be found.
    cut: str | None = None


@dataclass(slots=True)
class RemoteError:
    """An exception that a task's function raised."""

    module: str
    name: str
    message: str
    traceback: str
    #: The exception's arguments, when they are JSON.
    args: list[Any] | None = None


@dataclass(slots=True)
class Wait:
    """What a Dag's task waits for: a trigger or, if it names none, a person's answer."""

    #: A class path, or the name that a plugin gives to a class.
    trigger: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    #: The Dag's file, if the trigger's class is in it.
    file: str | None = None
    question: str | None = None
    #: None: any text.
    options: list[str] | None = None
    #: The answer when the time is up. Without one the task fails then.
    default: str | None = None
    timeout: float | None = None
    #: More arguments for the function when it resumes. None: it does not resume, and the event is its result.
    resume_with: dict[str, Any] | None = None

    @property
    def class_name(self) -> str:
        return str(self.trigger).rpartition(".")[2]


@dataclass(slots=True)
class Outcome:
    attempt: str
    state: State
    cause: Cause
    reason: str
    exit_code: int | None = None
    signal: int | None = None
    duration: float = 0.0
    worker: str | None = None
    delivery: int = 0
    result: Any = None
    error: RemoteError | None = None
    #: Bytes written to stdout and to stderr, those that were cut included.
    output_bytes: tuple[int, int] = (0, 0)
    #: With success: the task is not done, but has given up its slot until this is over.
    wait: Wait | None = None
