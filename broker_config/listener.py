"""Where a server listens, and who may use it."""

import errno
import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shunter.broker_config.option import Option
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError, quote

_PORT_ERRORS = (errno.EADDRINUSE, errno.EACCES)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    #: The path that it is served under, with no slash at either end.
    prefix: str
    #: Each is user:password.
    logins: list[str] = field(repr=False)

    def check(self, settings: Settings, logins: Option[list[str]]) -> None:
        if not (self.logins or is_loopback(self.host)):
            raise ShunterError(
                f"listening on {quote(self.host)} needs a password. "
                f"Set {settings.where_to_set(logins)}, to user:password; or listen on 127.0.0.1."
            )

    def url(self, port: int) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{port}"

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Goes around the opening of the port."""
        try:
            yield
        except (OSError, UnicodeError) as error:
            other = "port with --port" if getattr(error, "errno", 0) in _PORT_ERRORS else "address with --hostname"
            cause = getattr(error, "strerror", "not a host name")
            raise ShunterError(f"cannot listen on {self.host}:{self.port}: {cause}. Give another {other}.") from None
