"""A Redis of one's own: on loopback, behind a generated password, and persistent."""

import fcntl
import os
import re
import secrets
import shutil
import socket
import time
from pathlib import Path
from typing import BinaryIO

from shunter.sdk.errors import ShunterError

READY = "Ready to accept connections"
# Below the ports that the kernel hands out, so that ours is likely to be free again at the next start.
_PORTS = range(16_000, 32_000)
_FORMER_SERVER_PATIENCE = 10.0
_CONFIG = """\
# Written at each start. Only the port and the password carry over.
bind 127.0.0.1
port {port}
requirepass {password}
appendonly yes
save ""
maxmemory-policy noeviction
"""


def find_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


class PrivateRedis:
    """Run `redis-server -` in `folder`, with `open_config()` as its stdin. The password is then in no arguments."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "redis.conf"
        with self.open_config() as config:
            kept = re.search(rb"^port (\d{1,5})\nrequirepass (\w+)$", config.read(), re.MULTILINE)
            self.port, password = (int(kept[1]), kept[2].decode()) if kept else (0, "")
            #: The port of last time, if something else has it now.
            self.lost_port = self.port if self.port in _PORTS and not is_free(self.port) else None
            if self.lost_port or self.port not in _PORTS:
                # Old clients may have shown the old password to whatever took the port.
                self.port, password = _free_port(), secrets.token_hex(24)
            config.seek(0)
            config.truncate(config.write(_CONFIG.format(port=self.port, password=password).encode()))
        self.url = f"redis://:{password}@127.0.0.1:{self.port}/0"

    def open_config(self) -> BinaryIO:
        """Locked for as long as any process has it open, so that two servers never write to the same data."""
        file = open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")  # noqa: SIM115 (the caller closes it)
        deadline = time.monotonic() + _FORMER_SERVER_PATIENCE
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return file
            except BlockingIOError:
                if time.monotonic() > deadline:
                    file.close()
                    raise ShunterError(
                        f"a Redis from an earlier start still uses {self.folder}. "
                        f"Stop it; `lsof {self._path}` shows its pid."
                    ) from None
            time.sleep(0.1)


def _free_port() -> int:
    while not is_free(port := secrets.choice(_PORTS)):
        pass
    return port
