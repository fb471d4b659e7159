"""From how a process ended to an outcome with its reason."""

import signal
from typing import Any

import msgspec

from shunter.sdk import Attempt, Outcome, RemoteError
from shunter.sdk.outcome import Wait
from shunter.worker.masking import Secrets
from shunter.worker.protocol import Ended

_MAX_REASON = 500


class _Said(msgspec.Struct):
    result: Any = None
    error: RemoteError | None = None
    stage: str | None = None
    wait: Wait | None = None


_decode_said = msgspec.json.Decoder(_Said).decode


def judge(attempt: Attempt, end: Ended, worker: str, delivery: int, secrets: Secrets | None = None) -> Outcome:
    outcome = Outcome(attempt.id, "failed", "exit", "", duration=end.duration, worker=worker, delivery=delivery)
    if end.output:
        outcome.output_bytes = end.output[0].total, end.output[1].total
    if end.code is not None:
        outcome.exit_code, outcome.signal = (end.code, None) if end.code >= 0 else (None, -end.code)
    said = _last_words(end.said)
    if secrets and said.error:
        secrets.mask_error(said.error)
    if end.stopped:
        outcome.state, outcome.cause, outcome.reason = "cancelled", "cancelled", "cancelled"
    elif end.start_error:
        outcome.cause, outcome.reason = "not_started", end.start_error
    elif end.timed_out:
        outcome.cause, outcome.reason = "timeout", f"timed out after {attempt.task.timeout:g} s"
    elif outcome.signal:
        outcome.cause, outcome.reason = "signal", f"killed by {_describe_signal(outcome.signal)}"
    elif said.error:
        summary = ": ".join(filter(None, (said.stage, said.error.name, said.error.message.strip().partition("\n")[0])))
        outcome.cause, outcome.reason = "not_started" if said.stage else "exception", summary[:_MAX_REASON]
        outcome.error = said.error
    elif end.code == 0:
        outcome.state, outcome.result, outcome.wait = "success", said.result, said.wait
        outcome.reason = "exit code 0" if attempt.task.call is None else "returned"
    else:
        outcome.reason = (
            f"exit code {end.code}{_shell_meaning(end.code) if isinstance(attempt.task.command, str) else ''}"
        )
    return outcome


def _last_words(said: bytes) -> _Said:
    # Each question for the Execution API leaves an empty line.
    if not (said := said.rstrip(b"\n")):
        return _Said()
    try:
        return _decode_said(said.rpartition(b"\n")[2])
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        return _Said(error=RemoteError("shunter.sdk", "ShunterError", f"its result is unreadable ({error})", ""))


def _describe_signal(number: int) -> str:
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    return f"{name}, most likely because the host ran out of memory" if number == signal.SIGKILL else name


def _shell_meaning(code: int | None) -> str:
    if code is not None and 128 < code < 160:
        return f" (a shell's code for a program killed by {_describe_signal(code - 128)})"
    return {126: " (the shell could not run the program)", 127: " (command not found)"}.get(code or 0, "")
