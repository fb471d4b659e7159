"""`status` for a process that has no database open, and must go on when it cannot open one."""

from shunter.broker_config.settings import Settings
from shunter.scheduler.database import Database, DatabaseError
from shunter.scheduler.operations.status import RECENT_RUNS, Status, status


class Watcher:
    def __init__(self, settings: Settings) -> None:
        """It looks at the team of `settings`, or with none, at every scope."""
        self._settings = settings.for_team(None)
        self._teams = [settings.team] if settings.team else None
        self._database: Database | None = None

    def look(self, recent: int | None = RECENT_RUNS) -> Status:
        try:
            self._database = self._database or Database(self._settings)
        except DatabaseError as error:
            found = status(self._settings, None, self._teams)
            found.problems.append(str(error))
            found.complete = False
            return found
        return status(self._settings, self._database, self._teams, recent)

    def close(self) -> None:
        if self._database:
            self._database.close()
