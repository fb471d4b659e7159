"""Celery's task events, which Flower reads. They are sent in batches, beside other traffic."""

import os
import time
from typing import Any

import msgspec

from shunter.sdk import Outcome

Event = dict[str, Any]
_MAX_SHOWN = 1024


class Events:
    def __init__(self, hostname: str) -> None:
        self._sender = {"hostname": hostname, "pid": os.getpid(), "utcoffset": time.localtime().tm_gmtoff // -3600}

    def started(self, attempt: str, name: str, detail: str, queue: str) -> list[Event]:
        base = {**self._sender, "uuid": attempt, "timestamp": time.time()}
        received = {**base, "type": "task-received", "name": name, "args": detail, "kwargs": "{}", "routing_key": queue}
        return [received, {**base, "type": "task-started"}]

    def ended(self, outcome: Outcome) -> Event:
        event = {**self._sender, "uuid": outcome.attempt, "timestamp": time.time()}
        if outcome.state == "success":
            shown = outcome.reason if outcome.result is None else repr(outcome.result)[:_MAX_SHOWN]
            return event | {"type": "task-succeeded", "result": shown, "runtime": outcome.duration}
        if outcome.state == "cancelled":
            return event | {"type": "task-revoked", "terminated": bool(outcome.worker), "signum": outcome.signal}
        traceback = outcome.error.traceback if outcome.error else None
        return event | {"type": "task-failed", "exception": outcome.reason, "traceback": traceback}


def encode_events(events: list[Event]) -> bytes:
    """A batch in kombu's envelope, as Celery's own dispatcher publishes it on Redis."""
    delivery = {"exchange": "celeryev", "routing_key": "task.multi"}
    return msgspec.json.encode(
        {
            "body": msgspec.json.encode(events).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {},
            "properties": {"delivery_mode": 1, "delivery_info": delivery, "delivery_tag": os.urandom(8).hex()},
        }
    )
