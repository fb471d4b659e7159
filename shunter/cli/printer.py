"""Print tasks as they finish: the output of each in one piece, or a JSON object for each."""

import codecs
import sys
from collections.abc import Iterable
from typing import TextIO

import msgspec

from shunter.cli.terminal import plain_output, silence
from shunter.scheduler.database import Database, DatabaseError
from shunter.scheduler.live import Finished
from shunter.sdk.outcome import STREAMS, Stream

_encode = msgspec.json.Encoder().encode


class Printer:
    def __init__(self, database: Database, as_json: bool) -> None:
        self._database, self._as_json = database, as_json
        self._is_terminal = {file: file.isatty() for file in (sys.stdout, sys.stderr)}
        #: Why some output could not be written.
        self.problem: str | None = None

    def has_something_for(self, finished: list[Finished]) -> bool:
        return self._as_json or any(map(_has_output, finished))

    def print(self, finished: list[Finished]) -> None:
        if self._as_json:
            self._write(sys.stdout, (piece for each in finished for piece in self._json(each)))
            return
        for each in filter(_has_output, finished):
            for file, stream in zip((sys.stdout, sys.stderr), STREAMS, strict=True):
                self._write(file, self._output(each, stream))

    def _output(self, finished: Finished, stream: Stream) -> Iterable[bytes]:
        try:
            yield from finished.output(self._database, stream)
        except DatabaseError as error:
            self.problem = str(error)

    def _write(self, file: TextIO, pieces: Iterable[bytes]) -> None:
        last = b"\n"
        try:
            for piece in plain_output(pieces) if self._is_terminal[file] else pieces:
                file.buffer.write(piece)
                last = piece or last
            if self._is_terminal[file] and not last.endswith(b"\n"):
                file.buffer.write(b"\n")  # Or the progress bar would wipe the line out.
            file.buffer.flush()
        except OSError as error:
            # The run goes on, and `shunter logs` has the rest.
            silence(file)
            if not isinstance(error, BrokenPipeError):  # Then the reader has only seen enough.
                self.problem = f"cannot write to {'stdout' if file is sys.stdout else 'stderr'}: {error.strerror}."

    def _json(self, finished: Finished) -> Iterable[bytes]:
        outcome = finished.outcome
        yield _encode(
            {
                "id": finished.id,
                "state": finished.state,
                "reason": finished.reason,
                "exit_code": outcome and outcome.exit_code,
                "attempts": finished.attempts,
                "queue": finished.queue,
                "team": finished.run.lease.team,
                "executor": finished.executor,
                "worker": outcome and outcome.worker,
                "duration": outcome and round(outcome.duration, 6),
                "result": outcome and outcome.result,
            }
        )[:-1]
        if not _has_output(finished):
            yield b',"stdout":"","stderr":""}\n'
            return
        for stream in STREAMS:
            yield f',"{stream}":"'.encode()
            for text in codecs.iterdecode(self._output(finished, stream), "utf-8", errors="backslashreplace"):
                yield _encode(text)[1:-1]
            yield b'"'
        yield b"}\n"


def _has_output(finished: Finished) -> bool:
    return finished.outcome is not None and (
        any(finished.outcome.output_bytes) or finished.outcome.cause == "worker_lost"
    )
