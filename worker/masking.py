"""Keep the secrets that an attempt was given out of its output and its error."""

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from shunter.sdk import RemoteError

#: Starring out anything shorter would wreck a log, and show what the secret is.
SHORTEST = 4


def _forms(secret: str) -> list[str]:
    """As it is, and as Python, JSON and a URL would write it."""
    escaped = repr(secret)[1:-1], repr(secret.encode())[2:-1], json.dumps(secret)[1:-1]
    return [secret, *escaped, quote(secret), quote(secret, safe=""), quote_plus(secret)]


class Secrets:
    """One thread may add while another masks."""

    __slots__ = ("_forms",)

    def __init__(self) -> None:
        self._forms: tuple[bytes, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._forms)

    @property
    def longest(self) -> int:
        return max(map(len, self._forms))

    def add(self, secrets: Iterable[str]) -> None:
        forms = {form.encode() for each in map(str.strip, secrets) if len(each) >= SHORTEST for form in _forms(each)}
        self._forms = tuple(forms.union(self._forms))

    def mask(self, data: bytes) -> bytes:
        """A star for each byte, so that offsets stay true."""
        masked = bytearray(data)
        for form in self._forms:
            at = data.find(form)
            while at >= 0:
                masked[at : at + len(form)] = b"*" * len(form)
                at = data.find(form, at + len(form))
        return bytes(masked)

    def settled_length(self, data: bytes) -> int:
        """How much of the data is left without an ending that may be the start of a secret."""
        length = len(data)
        for form in self._forms:
            at = data.find(form[:1], max(0, len(data) - len(form) + 1))
            while at >= 0 and not form.startswith(memoryview(data)[at:]):
                at = data.find(form[:1], at + 1)
            if at >= 0:
                length = min(length, at)
        return length

    def mask_error(self, error: RemoteError) -> None:
        error.message, error.traceback = (
            self.mask(each.encode()).decode() for each in (error.message, error.traceback)
        )
        arguments = json.dumps(error.args).encode()
        if self.mask(arguments) != arguments:
            error.args = None
