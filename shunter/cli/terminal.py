"""Writing to a terminal, on which a task's name or output is only ever text."""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator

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
    print(plain(message).replace("\r", "\\r"), file=sys.stderr, flush=True)
