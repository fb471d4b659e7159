"""The supervisor's whole part in the Execution API: it passes a task's socket on to the desk, unread."""

import os
import socket
from contextlib import suppress

KEY_BYTES = 8


def read_channel(channel: int, size: int, job: int, desk: socket.socket) -> bytes:
    """As `os.read`. If the desk has no room for a socket that comes along, the task sees it close and asks again."""
    reader = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, channel)
    try:
        data, lines, _, _ = socket.recv_fds(reader, size, 1)
    finally:
        reader.detach()
    for line in lines:
        with suppress(OSError):
            socket.send_fds(desk, [job.to_bytes(KEY_BYTES)], [line])
        os.close(line)
    return data
