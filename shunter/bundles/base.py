"""The interface of a bundle, and the plainest one."""

from abc import ABC, abstractmethod
from pathlib import Path

from shunter.broker_config.options import dags
from shunter.broker_config.settings import Settings


class Bundle(ABC):
    """A subclass takes its entry's `kwargs` after `settings` and `name`. Its methods raise ShunterError."""

    #: Seconds between refreshes. None: as often as is cheap.
    refresh_interval: float | None = None
    team: str | None = None

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings, self.name = settings, name

    def refresh(self) -> str | None:
        """The newest version, or None for a bundle that has no versions. It may block."""
        return None

    def at_hand(self, version: str | None) -> Path | None:
        """The folder with that version's files, if it can be had without blocking."""
        return None

    @abstractmethod
    def fetch(self, version: str | None) -> Path:
        """The same, however long it takes. Threads and processes may call it at once."""


class LocalBundle(Bundle):
    def __init__(self, settings: Settings, name: str, path: str = "", refresh_interval: float | None = None) -> None:
        super().__init__(settings, name)
        self.refresh_interval = refresh_interval
        # A relative path must not depend on where each process was started.
        self._path = settings.home / Path(path or settings.get(dags.DAGS_FOLDER) or "dags").expanduser()

    def at_hand(self, version: str | None) -> Path:
        return self._path

    def fetch(self, version: str | None) -> Path:
        return self._path
