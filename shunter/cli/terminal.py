"""Writing to a terminal, on which a task's name or output is only ever text."""

import codecs
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """With control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def plain_output(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same for a task's output, whose pieces may end in the middle of a character."""
    for text in codecs.iterdecode(pieces, "utf-8", errors="backslashreplace"):
        yield plain(text).encode()


def say(message: str) -> None:
    """Messages go to stderr; stdout is for results."""
    try:
        print(plain(message).replace("\r", "\\r"), file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)  # That nobody listens is no reason to stop work.


def silence(file: TextIO) -> None:
    """From now on, whatever is written to it is dropped."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), file.fileno())


def open_closed_streams() -> None:
    """Or the next file that is opened would take the place of one, and be read or written as such."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, file := open(os.devnull, mode))  # noqa: SIM115 (it stays open)
            os.set_inheritable(file.fileno(), True)
