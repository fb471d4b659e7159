"""Limits how fast passwords can be guessed."""

import ipaddress
import threading
import time
from collections import OrderedDict

from shunter.api.errors import TooManyTries

WINDOW = 60.0
#: Wrong passwords in one window: for a name from one address, and from one address in all.
FOR_A_NAME, FOR_AN_ADDRESS = 5, 30
_REMEMBERED = 10_000


class Throttle:
    """A try counts as wrong until `forgive`, so tries that are made at once gain nothing.

    No limit is on the name alone, or anyone could keep a user out.
    """

    def __init__(self) -> None:
        self._tries: OrderedDict[tuple[str, str | None], list[float]] = OrderedDict()
        #: Who has signed in from where. Others' wrong passwords from the same address do not keep them out.
        self._known: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._lock = threading.Lock()

    def admit(self, address: str, name: str) -> None:
        now, address = time.monotonic(), _network(address)
        with self._lock:
            limits = {(address, name): FOR_A_NAME, (address, None): FOR_AN_ADDRESS}
            recent = {key: [at for at in self._tries.get(key, ()) if at > now - WINDOW] for key in limits}
            for key, tries in recent.items():
                if len(tries) >= limits[key] and (key[1] is not None or (address, name) not in self._known):
                    raise TooManyTries(f"too many wrong passwords. Try again in {tries[0] + WINDOW - now + 0.5:.0f} s.")
            for key, tries in recent.items():
                self._tries[key] = [*tries, now]
                self._tries.move_to_end(key)
            while len(self._tries) > _REMEMBERED:
                self._tries.popitem(last=False)

    def forgive(self, address: str, name: str) -> None:
        address = _network(address)
        with self._lock:
            self._tries.pop((address, name), None)
            del self._tries.get((address, None), [])[-1:]
            self._known[address, name] = None
            self._known.move_to_end((address, name))
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)


def _network(address: str) -> str:
    """One client has every loopback address to choose from, or a whole IPv6 network."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return address
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return "loopback" if parsed.is_loopback else parsed.packed[:8].hex()
