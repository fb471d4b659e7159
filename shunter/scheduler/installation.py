"""The settings, metadata database and executors that a process which drives runs needs."""

from functools import cached_property

from shunter.broker_config.settings import Settings
from shunter.executor.routing import Executors
from shunter.scheduler.database import Database
from shunter.scheduler.teams import list_teams


class Installation:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings.for_team(None)
        self.settings.validate()
        self.database = Database(self.settings)

    @cached_property
    def executors(self) -> Executors:
        return Executors(self.settings, lambda: list_teams(self.database))

    def close(self) -> None:
        if "executors" in vars(self):
            self.executors.shutdown()
        self.database.close()
