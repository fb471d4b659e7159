"""Check an installation's settings, and that each scope's servers answer. Nothing is sent and no queue is reserved."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Literal
from urllib.parse import urlsplit

from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.near_misses import near_misses
from shunter.broker_config.options import celery, core
from shunter.broker_config.redis_client import database_number
from shunter.broker_config.results import open_results
from shunter.broker_config.settings import Settings
from shunter.broker_config.survey import survey
from shunter.bundles.config import load_bundles
from shunter.executor.line import Entry
from shunter.executor.routing import Executors, read_line, require_team
from shunter.scheduler.database import Database, DatabaseError
from shunter.scheduler.teams import list_teams
from shunter.sdk.errors import BrokerError, ShunterError

Level = Literal["ok", "warning", "unreachable", "error"]
_CELERYS_OWN = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND")
_AT_ONCE = 32


@dataclass(frozen=True)
class Finding:
    level: Level
    team: str | None
    message: str


def check_installation(settings: Settings) -> list[Finding]:
    checkup = _Checkup(settings)
    # An installation-wide mistake shows up in every scope. The first says it.
    first: dict[object, Finding] = {}
    for finding in checkup.run():
        first.setdefault(finding.message if finding.level == "error" else finding, finding)
    return sorted(first.values(), key=lambda finding: finding.team or "")


class _Checkup:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # What the settings themselves say, for when the database cannot.
        self._teams = sorted(settings.configured_teams())
        self._entries: Sequence[Entry] = ()
        self._teams_on = False
        self._brokers: list[tuple[Settings, Broker]] = []
        self._default_queues: dict[object, str | None] = {}

    def run(self) -> Iterator[Finding]:
        yield from _attempt(None, self._read_teams)
        yield from _attempt(None, self._check_line)
        yield from _attempt(None, self._check_bundles)
        yield from (Finding("error", None, problem) for problem in near_misses(self._settings, self._teams))
        for name in filter(self._settings.environ.get, _CELERYS_OWN):
            yield Finding("warning", None, f"${name} is Celery's own, and is ignored. Shunter reads [celery].")
        for team in [None, *(self._teams if self._teams_on else [])]:
            yield from _attempt(team, partial(self._check_scope, team))
        probes = [(scope.team, partial(_reach, scope, broker)) for scope, broker in self._brokers]
        with ThreadPoolExecutor(_AT_ONCE) as pool:  # So that the waits for dead servers do not add up.
            for findings in pool.map(lambda probe: list(_attempt(*probe)), probes):
                yield from findings

    def _read_teams(self) -> Iterator[tuple[Level, str]]:
        self._teams_on = self._settings.get(core.MULTI_TEAM)
        if self._teams and not self._teams_on:
            yield "warning", f"teams are off, so no team's settings are read. Set {core.MULTI_TEAM} = True."
        self._entries = read_line(self._settings)
        self._teams = sorted({*self._teams, *(entry.team for entry in self._entries if entry.team)})

    def _check_line(self) -> Iterator[tuple[Level, str]]:
        with closing(Database(self._settings)) as database:
            self._teams = list_teams(database)
            yield "ok", f"the metadata database answers, and has {len(self._teams)} team(s)"
        Executors(self._settings, lambda: self._teams)
        found = self._settings.find(core.EXECUTOR)
        yield "ok", f"{core.EXECUTOR} = {' '.join(found.value.split())} ({found.source})"

    def _check_bundles(self) -> Iterator[tuple[Level, str]]:
        for name, bundle in load_bundles(self._settings).items():
            try:
                if bundle.team:
                    require_team(bundle.team, self._teams)
            except ShunterError as error:
                yield "error", f"the bundle {name!r} has a team_name, but {error}"

    def _check_scope(self, team: str | None) -> Iterator[tuple[Level, str]]:
        scope = self._settings.for_team(team)
        yield from (("warning", skipped) for skipped in scope.skipped())
        wrong = list(_wrong_values(scope))
        yield from (("error", problem) for problem in wrong)
        if wrong:
            return
        own = [entry.executor for entry in self._entries if entry.team == team]
        has_broker = scope.is_set(celery.BROKER_URL) or bool(scope.keys(celery.QUEUE_BROKERS_SECTION))
        if has_broker and self._entries and set(own) <= {"LocalExecutor"}:
            remedy = f"`{team}=CeleryExecutor`" if team and not own else "CeleryExecutor"
            yield "warning", f"it has a broker, but no task is sent there. Add {remedy} to {core.EXECUTOR}."
        if has_broker or "CeleryExecutor" in own:
            brokers = Brokers(scope)
            self._brokers += [(scope, broker) for broker in brokers.all()]
            if scope.is_set(celery.BROKER_URL):
                self._refuse_shared_queue(brokers, scope.get(core.DEFAULT_QUEUE), team)
        elif team and self._entries:
            yield "ok", f"its tasks run on {f'its own {own[0]}' if own else f'the global {self._entries[0].label}'}"

    def _refuse_shared_queue(self, brokers: Brokers, queue: str, team: str | None) -> None:
        """As far as addresses tell. A Redis broker also refuses it, under whatever name it is reached."""
        address = brokers.for_queue(queue).address
        parts = urlsplit(address.url.partition(";")[0])
        space = database_number(address) if address.is_redis else parts.path.strip("/")
        place = (parts.netloc.rpartition("@")[2] or parts.path, address.master_name, space, address.prefix, queue)
        apart = "database, its own global_keyprefix" if address.is_redis else "virtual host"
        if (other := self._default_queues.setdefault(place, team)) != team:
            raise ShunterError(
                f"the team {team!r} has the same default queue, {queue!r} on {address}, as "
                f"{f'the team {other!r}' if other else 'the global scope'}. "
                f"Give it its own {apart} or its own default_queue."
            )


def _wrong_values(scope: Settings) -> Iterator[str]:
    for option in scope.options():
        try:
            scope.get(option)
        except ShunterError as error:
            yield str(error)


def _reach(scope: Settings, broker: Broker) -> Iterator[tuple[Level, str]]:
    workers = survey(scope, broker).workers
    count = sum(worker.team == scope.team and worker.state != "lost" for worker in workers)
    yield "ok", f"the broker {broker.address} answers, and has {count} worker(s)"
    if broker.results:
        with closing(open_results(broker)) as store:
            store.check()
        yield "ok", f"the result backend {broker.results} answers"


def _attempt(team: str | None, check: Callable[[], Iterator[tuple[Level, str]]]) -> Iterator[Finding]:
    try:
        for level, message in check():
            yield Finding(level, team, message)
    except ShunterError as error:
        yield Finding("unreachable" if isinstance(error, BrokerError | DatabaseError) else "error", team, str(error))
