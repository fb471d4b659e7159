"""The private channel from a Python task to its supervisor: one JSON object a line, on an inherited socket."""

import json
import os
from typing import Any

from shunter.sdk.errors import ShunterError

CHANNEL_FD = 3
MAX_MESSAGE_BYTES = 4 << 20
encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def send(message: dict[str, Any]) -> None:
    data = encode(message).encode(errors="replace") + b"\n"
    if len(data) > MAX_MESSAGE_BYTES:
        raise ShunterError(
            f"a result may take {MAX_MESSAGE_BYTES >> 20} MiB as JSON, found {len(data):,} bytes. "
            "Write it to storage and return its path."
        )
    unsent = memoryview(data)
    while unsent:
        unsent = unsent[os.write(CHANNEL_FD, unsent) :]
