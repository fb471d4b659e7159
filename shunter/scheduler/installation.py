"""The settings, metadata database and executors that a process which drives runs needs."""

from functools import cached_property
from typing import TYPE_CHECKING

from shunter.broker_config.settings import Settings
from shunter.executor.routing import Executors
from shunter.scheduler.database import Database
from shunter.scheduler.teams import list_teams

if TYPE_CHECKING:
    from shunter.scheduler.dags.listeners import Listeners
    from shunter.scheduler.live import Run


class Installation:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings.for_team(None)
        self.settings.validate()
        self.database = Database(self.settings)

    @cached_property
    def executors(self) -> Executors:
        return Executors(self.settings, lambda: list_teams(self.database))

    @cached_property
    def listeners(self) -> Listeners:
        from shunter.plugins import Plugins, plugins_folder
        from shunter.scheduler.dags.listeners import Listeners

        return Listeners(Plugins(plugins_folder(self.settings)))

    def tell_listeners(self, run: Run, task: str | None, state: str, reason: str | None) -> None:
        """For `Loop.on_move`. Plugins are not loaded until there is something to tell."""
        self.listeners.moved(run, task, state, reason)

    def close(self) -> None:
        if "listeners" in vars(self):
            self.listeners.close()
        if "executors" in vars(self):
            self.executors.shutdown()
        self.database.close()
