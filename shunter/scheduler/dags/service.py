"""The scheduler, the Dag processor and the triggerer all run until told to stop, and outlast the database."""

import logging
import signal
import time
from typing import Protocol

from shunter.scheduler.dags.components import Presence
from shunter.scheduler.database import DatabaseError

_PAUSE = 0.5
log = logging.getLogger(__name__)


class Service(Protocol):
    presence: Presence

    def turn(self) -> None:
        """Wait a second at most for something to do, and do it."""

    def close(self) -> None: ...


def serve(service: Service, name: str, detail: str) -> None:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    log.info("%s ready: %s", name, detail)
    failing = False
    try:
        while not signals:
            try:
                service.turn()
                if service.presence.keep_up() and failing:
                    failing = False
                    log.info("the metadata database is back")
            except DatabaseError as error:
                if not failing:
                    failing = True
                    log.warning("%s Trying again until it is back.", error)
                time.sleep(_PAUSE)
    finally:
        service.close()
        service.presence.close()
    log.info("%s stopped", name)
