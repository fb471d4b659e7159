"""From a task's team and choice of executor to the instance that runs it."""

import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import NamedTuple

from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import Settings
from shunter.executor import BUILT_IN
from shunter.executor.base import Executor
from shunter.executor.line import Entry, find_entry, parse_line
from shunter.sdk.errors import ShunterError, quote, suggest


class Destination(NamedTuple):
    entry: Entry
    queue: str


def read_line(settings: Settings) -> list[Entry]:
    """The line's entries, checked as far as can be without the database and without importing a class."""
    line = settings.get(core.EXECUTOR)
    with _about_the_line(settings):
        return parse_line(line)


def require_team(team: str, known: Collection[str]) -> None:
    if team not in known:
        raise ShunterError(
            f"there is no team {quote(team)}.{suggest(team, known)} To create it: shunter teams create {team}"
        )


@contextmanager
def _about_the_line(settings: Settings) -> Iterator[None]:
    try:
        yield
    except ShunterError as error:
        raise ShunterError(f"{core.EXECUTOR} in {settings.find(core.EXECUTOR).source}: {error}") from None


class Executors:
    """The executors of the `[core] executor` line. Each is started when it is first needed."""

    def __init__(self, settings: Settings, known_teams: Callable[[], Collection[str]]) -> None:
        self._settings = settings.for_team(None)
        self._known_teams = known_teams
        self._instances: dict[Entry, Executor] = {}
        self._destinations: dict[tuple[str | None, str | None, str | None], Destination] = {}
        self._lock = threading.Lock()
        self.on_news: Callable[[], None] = lambda: None
        self.entries = read_line(settings)
        with _about_the_line(settings):
            self._check_entries()

    def _check_entries(self) -> None:
        known = self._known_teams() if any(entry.team for entry in self.entries) else ()
        for entry in self.entries:
            if entry.team and not self._settings.get(core.MULTI_TEAM):
                raise ShunterError(
                    f"it has a block for the team {entry.team!r}, but teams are off. "
                    "Set [core] multi_team = True, or remove the block."
                )
            if entry.team:
                require_team(entry.team, known)
            if entry.executor not in BUILT_IN and not _load(entry).supports_multi_team and entry.team:
                raise ShunterError(
                    f"'{entry.team}={entry.executor}' names a class without supports_multi_team = True. "
                    "Move it to the global block, or give the team another executor."
                )

    def check_team(self, team: str | None) -> None:
        self._settings.for_team(team)
        if team is not None:
            require_team(team, self._known_teams())

    def destination(self, team: str | None, executor: str | None, queue: str | None) -> Destination:
        key = (team, executor, queue)
        if key not in self._destinations:
            entry = self.choose(team, executor)
            self._refuse_unused_broker(team, executor, queue)
            default_queue = self._settings.for_team(entry.team).get(core.DEFAULT_QUEUE)
            self._destinations[key] = Destination(entry, queue or default_queue)
        return self._destinations[key]

    def choose(self, team: str | None, executor: str | None) -> Entry:
        """A team's own executors come before the global ones. Another team's are never looked at."""
        blocks = [[entry for entry in self.entries if entry.team == scope] for scope in (team, None)]
        usable = [entry for block in blocks for entry in block]
        if executor is None:
            return usable[0]
        for block in blocks:
            if found := find_entry(block, executor):
                return found
        whose = f"the team {team!r}" if team else "a task without a team"
        raise ShunterError(
            f"{whose} can use {', '.join(dict.fromkeys(entry.label for entry in usable))}, not {quote(executor)}. "
            f"Choose one of those, or add it to {core.EXECUTOR}."
        )

    def _refuse_unused_broker(self, team: str | None, executor: str | None, queue: str | None) -> None:
        if executor or self._settings.lookup(core.EXECUTOR.section, core.EXECUTOR.key):
            return
        if team and self._settings.for_team(team).is_set(celery.BROKER_URL):
            unused, line = f"the broker_url of the team {team!r}", f"LocalExecutor;{team}=CeleryExecutor"
        elif queue and not self._settings.standalone_url:
            unused, line = f"the queue {queue!r}", "CeleryExecutor"
        else:
            return
        raise ShunterError(
            f"{unused} would go unused, because {core.EXECUTOR} is not set. "
            f"Add `executor = {line}` under [core] in {self._settings.path}"
            f"{'' if team else ', or start `shunter standalone`'}."
        )

    def instance(self, entry: Entry) -> Executor:
        with self._lock:
            if entry not in self._instances:
                settings = self._settings.for_team(entry.team)
                settings.validate()
                self._instances[entry] = _load(entry)(settings)
                self._instances[entry].on_news = lambda: self.on_news()
            return self._instances[entry]

    def check(self, destinations: Iterable[Destination]) -> None:
        """Raise ShunterError if tasks could not be sent there now."""
        queues: dict[Entry, list[str]] = {}
        for entry, queue in destinations:
            queues.setdefault(entry, []).append(queue)
        for entry, names in queues.items():
            self.instance(entry).check(names)

    def started(self) -> list[Executor]:
        return list(self._instances.values())

    def shutdown(self) -> None:
        while self._instances:
            self._instances.popitem()[1].shutdown()


def _load(entry: Entry) -> type[Executor]:
    path = f"{BUILT_IN[entry.executor]}.{entry.executor}" if entry.executor in BUILT_IN else entry.executor
    try:
        found = resolve_name(path)
    except Exception as error:
        raise ShunterError(f"cannot import the executor {path} ({error}). Install it, or correct the path.") from None
    if not (isinstance(found, type) and issubclass(found, Executor)):
        raise ShunterError(f"expected a subclass of shunter.executor.Executor, and {path} is not one.")
    if inspect.isabstract(found):
        raise ShunterError(f"the executor {path} lacks {', '.join(sorted(found.__abstractmethods__))}. Define them.")
    return found
