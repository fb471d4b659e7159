"""The run loop's slow chores, in a thread of their own so that they go on while the loop waits on a slow reader."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from shunter.broker_config.options import core
from shunter.broker_config.settings import Settings
from shunter.scheduler.database import Database, DatabaseError
from shunter.scheduler.ownership import LEASE_SECONDS, Lease, Renewal
from shunter.scheduler.runs import delete_run, expired_runs

_INTERVAL = 0.5
_CLEANING_INTERVAL = 3600


class Keeper:
    def __init__(self, settings: Settings, database: Database, leases: Callable[[], list[Lease]]) -> None:
        self._settings, self._database, self._leases = settings, database, leases
        self._renew = Renewal(database)
        self._receipts: deque[Callable[[], None]] = deque()
        self._next_cleaning: dict[str | None, float] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="shunter-keeper", daemon=True)
        self._thread.start()

    def acknowledge_once_durable(self, receipts: Iterable[Callable[[], None]]) -> None:
        self._receipts.extend(receipts)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        next_renewal = time.monotonic() + LEASE_SECONDS / 5
        while not self._closing.wait(_INTERVAL):
            # The loop meets the same trouble, and reports it.
            with suppress(DatabaseError, OSError):
                self._acknowledge()
                if time.monotonic() > next_renewal:
                    self._renew_all()
                    next_renewal = time.monotonic() + LEASE_SECONDS / 5
        with suppress(OSError):
            self._acknowledge()

    def _acknowledge(self) -> None:
        if count := len(self._receipts):
            self._database.make_durable()
            for _ in range(count):
                self._receipts.popleft()()

    def _renew_all(self) -> None:
        for lease in self._leases():
            with self._database.write() as connection:
                self._renew(connection, lease)

    def clean_up_after(self, team: str | None) -> None:
        """Now and then, delete this team's runs that are past their retention."""
        if time.monotonic() >= self._next_cleaning.get(team, 0):
            self._next_cleaning[team] = time.monotonic() + _CLEANING_INTERVAL
            expired = expired_runs(self._database, team, self._settings.for_team(team).get(core.RUN_RETENTION))
            if expired:
                threading.Thread(target=self._delete, args=(expired,), name="shunter-cleaner", daemon=True).start()

    def _delete(self, expired: list[int]) -> None:
        with suppress(DatabaseError):
            for run in expired:
                delete_run(self._database, run)
