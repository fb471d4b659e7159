"""One scope's settings as Airflow reads them, in a form that a process without Airflow can be handed."""

from pathlib import Path

import msgspec

from shunter.broker_config.settings import Settings


class Scope(msgspec.Struct):
    team: str | None
    home: str
    path: str
    #: Values whose commands, secrets and variables are resolved, kept where the user wrote them so that errors say so.
    variables: dict[str, str]
    sections: dict[str, dict[str, str]]
    #: Lines for the log at start-up.
    remarks: list[str]

    def settings(self) -> Settings:
        return Settings(self.variables, Path(self.path), self.sections, Path(self.home)).for_team(self.team)


class LogService(msgspec.Struct):
    folder: str
    port: int
    key: str
    leeway: int


class WorkerSetup(msgspec.Struct):
    scope: Scope
    logs: LogService
    #: Seconds between looks for stale bundle versions. 0: never.
    cleanup_interval: int
    remote_control: bool
    log_level: str
    #: For the processes of workloads, beside the worker's own environment.
    variables: dict[str, str]
