"""Every scope's brokers, looked at side by side so that a dead one holds up no other."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pkgutil import resolve_name

from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import Settings
from shunter.broker_config.survey import QueueStatus, Survey, WorkerStatus, survey
from shunter.executor import BUILT_IN
from shunter.executor.celery import CeleryExecutor
from shunter.executor.routing import Executors
from shunter.scheduler.dags.catalog import Teams
from shunter.scheduler.database import Database
from shunter.scheduler.operations.wording import command, span
from shunter.scheduler.teams import list_teams
from shunter.sdk.errors import ShunterError, quote, suggest

_PATIENCE = 8.0


@dataclass
class BrokerStatus:
    team: str | None
    #: Without its password. None: the settings name no usable one.
    address: str | None
    #: Why it could not be looked at.
    error: str | None = None
    set_aside: int = 0
    full: bool = False
    #: What this kind of broker cannot tell.
    unknown: str | None = None


@dataclass
class FleetView:
    brokers: list[BrokerStatus] = field(default_factory=list)
    surveys: dict[Broker, Survey] = field(default_factory=dict)
    errors: dict[Broker, str] = field(default_factory=dict)

    @property
    def workers(self) -> list[WorkerStatus]:
        return [worker for found in self.surveys.values() for worker in found.workers]

    @property
    def queues(self) -> list[QueueStatus]:
        return [queue for found in self.surveys.values() for queue in found.queues]


def all_scopes(settings: Settings, database: Database | None = None) -> list[str | None]:
    """A team that only the settings name counts too: under Airflow, or on a worker's host, that is all there is."""
    if not settings.get(core.MULTI_TEAM):
        return [None]
    stored = list_teams(database) if database else []
    as_variables = {name.lower().replace("-", "_") for name in stored}
    others = {name.lower().replace("-", "_"): name for name in sorted(settings.configured_teams(), reverse=True)}
    return [None, *sorted([*stored, *(name for key, name in others.items() if key not in as_variables)])]


def choose_scopes(settings: Settings, database: Database | None, teams: Teams) -> list[str | None]:
    known = all_scopes(settings, database)
    for team in teams or ():
        if team is not None and team not in known and not scope_brokers(settings.for_team(team)):
            nearest = suggest(team, filter(None, known))
            raise ShunterError(f"there is no team {quote(team)}.{nearest} See `shunter teams list`.")
    return known if teams is None else list(teams)


def scope_brokers(scope: Settings) -> list[Broker]:
    is_set = scope.is_set(celery.BROKER_URL) or scope.section(celery.QUEUE_BROKERS_SECTION)
    return Brokers(scope).all() if is_set else []


def hint_other_team(
    settings: Settings, team: str | None, queue: str = "", worker: Callable[[WorkerStatus], bool] = lambda _: False
) -> str:
    """For one who named no team: a sentence, with a leading space, on the teams that have this queue or worker."""
    if team is not None:
        return ""
    view = view_fleet(settings, all_scopes(settings)[1:])
    teams = {each.team for each in view.queues if each.name == queue} | {w.team for w in view.workers if worker(w)}
    return f" A team has: add {' or '.join(sorted(f'--team {each}' for each in teams))}." if teams else ""


def broker_of(settings: Settings, executors: Executors, team: str | None, executor: str, queue: str) -> Broker | None:
    """Where a team's tasks for this executor and queue go. None: that executor has no broker."""
    entry = executors.choose(team, executor)
    if entry.executor in BUILT_IN:
        has_broker = entry.executor == CeleryExecutor.__name__
    else:
        has_broker = issubclass(resolve_name(entry.executor), CeleryExecutor)
    return Brokers(settings.for_team(entry.team)).for_queue(queue) if has_broker else None


def view_fleet(
    settings: Settings, scopes: Iterable[str | None], queues: Iterable[tuple[Broker, str]] = ()
) -> FleetView:
    """The brokers of these scopes and of these queues."""
    view = FleetView()
    wanted: dict[Broker, list[str]] = defaultdict(list)
    for team in scopes:
        try:
            wanted.update((broker, []) for broker in scope_brokers(settings.for_team(team)))
        except ShunterError as error:
            view.brokers.append(BrokerStatus(team, None, str(error)))
    for broker, queue in queues:
        wanted[broker].append(queue)
    for broker, found in _survey_all(settings, wanted).items():
        if isinstance(found, str):
            view.errors[broker] = found
            view.brokers.append(BrokerStatus(broker.team, repr(broker.address), found))
        else:
            view.surveys[broker] = found
            facts = found.set_aside, found.full, found.unknown
            view.brokers.append(BrokerStatus(broker.team, repr(broker.address), None, *facts))
    return view


def _survey_all(settings: Settings, wanted: dict[Broker, list[str]]) -> dict[Broker, Survey | str]:
    answers: dict[Broker, Survey | str] = {
        broker: f"the broker at {broker.address} gave no answer in {_PATIENCE:g} s. Check that it is running."
        for broker in wanted
    }

    def look(broker: Broker) -> None:
        try:
            answers[broker] = survey(settings.for_team(broker.team), broker, wanted[broker])
        except ShunterError as error:
            answers[broker] = str(error)

    # Not a pool's threads, which the process would wait for at its exit: a name lookup has no time limit.
    threads = [threading.Thread(target=look, args=(broker,), daemon=True) for broker in wanted]
    deadline = time.monotonic() + _PATIENCE
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(answers)


def obstacle(queue: QueueStatus, found: Survey) -> str | None:
    """Why nothing on this queue can start, with the remedy."""
    if queue.paused:
        return (
            f"the queue {queue.name!r} is paused. To resume it: {command(queue.team, 'queues', 'resume', queue.name)}"
        )
    if queue.workers:
        return None
    held_back = [
        f"{worker.name} is {worker.state}" if worker.alive else f"{worker.name} {describe_silence(worker)}"
        for worker in found.workers
        if queue.name in worker.queues
    ]
    if held_back:
        detail = f": {'; '.join(held_back[:3])}{'; and more' * (len(held_back) > 3)}."
    else:
        detail = "." + suggest(queue.name, (other.name for other in found.queues if other.workers))
    start = command(queue.team, "worker", "-q", queue.name)
    return f"no worker takes tasks from the queue {queue.name!r}{detail} Start one: {start}"


def describe_silence(worker: WorkerStatus) -> str:
    """Follows the worker's name."""
    if worker.state == "lost":
        return f"died or was cut off {span(worker.last_seen)} ago"
    return f"has given no sign of life for {span(worker.last_seen)}"
