"""What a worker is asked to be. The command line and the Airflow provider both fill this in."""

import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shunter.broker_config.messages import Kind
from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError, quote
from shunter.sdk.task import check_name, check_queue


@dataclass
class Plan:
    name: str
    #: Remote control may change these two while the worker runs.
    queues: list[str]
    slots: int
    drain_timeout: float
    idle_timeout: float
    min_free_memory: int
    pid_file: Path | None = None
    kinds: Sequence[Kind] = field(default_factory=lambda: [Kind()])
    #: Modules that the supervisor imports before it forks any task.
    preload: Sequence[str] = ()
    #: None: the worker's own, less settings and credentials.
    environment: Mapping[str, str] | None = None
    #: Otherwise forked tasks write to the worker's own stdout and stderr.
    capture_output: bool = True
    remote_control: bool = True

    @classmethod
    def of(
        cls, settings: Settings, queues: str | None = None, slots: int | None = None, name: str | None = None
    ) -> Plan:
        """Whatever is not given comes from the settings."""
        return cls(
            name=_full_name(name or f"{settings.team or 'shunter'}-{os.getpid()}@%h"),
            queues=[settings.get(core.DEFAULT_QUEUE)] if queues is None else split_queues(queues),
            slots=slots or settings.get(celery.WORKER_CONCURRENCY),
            drain_timeout=settings.get(celery.DRAIN_TIMEOUT),
            idle_timeout=settings.get(celery.IDLE_TIMEOUT),
            min_free_memory=settings.get(celery.MIN_FREE_MEMORY),
        )


def split_queues(text: str) -> list[str]:
    queues = list(dict.fromkeys(name for part in text.split(",") if (name := part.strip())))
    if not queues:
        raise ShunterError(f"expected queue names separated by commas, found {quote(text)}.")
    for queue in queues:
        check_queue(queue)
    return queues


def _full_name(name: str) -> str:
    """As Celery reads `-H`: `name@host`, with %h, %n and %d for the host, its first part and its domain."""
    check_name(name, "a worker's name")
    host = socket.gethostname()
    short, _, domain = host.partition(".")
    before, at, after = name.replace("%h", host).replace("%n", short).replace("%d", domain).partition("@")
    return f"{before or 'celery'}@{after or host}" if at else f"celery@{before}"
