"""The whole installation at a glance: queues, workers, recent runs, and what is wrong."""

import time
from collections import Counter
from dataclasses import dataclass, field

from shunter.broker_config.broker import Broker
from shunter.broker_config.settings import Settings
from shunter.broker_config.survey import QueueStatus, WorkerStatus
from shunter.executor.routing import Executors
from shunter.scheduler import states
from shunter.scheduler.dags.catalog import Teams, of_teams
from shunter.scheduler.dags.components import SCHEDULER, Component, live_components
from shunter.scheduler.database import Database, DatabaseError, Record
from shunter.scheduler.operations import backlog
from shunter.scheduler.operations.backlog import Group
from shunter.scheduler.operations.fleet import (
    BrokerStatus,
    FleetView,
    broker_of,
    choose_scopes,
    describe_silence,
    obstacle,
    view_fleet,
)
from shunter.scheduler.operations.wording import command, counted, span
from shunter.scheduler.tables import runs
from shunter.scheduler.teams import list_teams
from shunter.sdk.errors import ShunterError

RECENT_RUNS = 10


@dataclass
class RunStatus:
    id: int
    name: str
    team: str | None
    state: str
    #: The process that drives it. A running run with none is stuck.
    owner: str | None
    created_at: float
    ended_at: float | None
    #: By state.
    tasks: dict[str, int]


@dataclass
class Status:
    queues: list[QueueStatus] = field(default_factory=list)
    workers: list[WorkerStatus] = field(default_factory=list)
    #: Newest first: the latest few, and every older one that is unfinished.
    runs: list[RunStatus] = field(default_factory=list)
    brokers: list[BrokerStatus] = field(default_factory=list)
    #: The schedulers, Dag processors and triggerers that are up.
    components: list[Component] = field(default_factory=list)
    #: A sentence, with the remedy, for each thing that needs attention.
    problems: list[str] = field(default_factory=list)
    #: Whether the database and every broker could be looked at.
    complete: bool = True


@dataclass
class _Demand:
    """A group of tasks that wait or run, and where."""

    group: Group
    team: str | None
    broker: Broker | None
    since: float | None
    abandoned: bool


def status(
    settings: Settings, database: Database | None, teams: Teams = None, recent: int | None = RECENT_RUNS
) -> Status:
    """What cannot be reached is named in `problems`, and the rest is still shown.

    With `recent` None no run is listed, and only the tasks on queues need counting.
    """
    settings, result = settings.for_team(None), Status()
    demands: list[_Demand] = []
    try:
        scopes = choose_scopes(settings, database, teams)
        if database:
            demands = _read_runs(settings, database, teams, recent, result)
    except DatabaseError as error:
        scopes = choose_scopes(settings, None, teams)
        result.problems, result.complete = [str(error)], False
    ours = [each for each in demands if each.broker is None or each.broker.team in scopes]
    view = view_fleet(settings, scopes, [(each.broker, each.group.queue) for each in ours if each.broker])
    result.brokers, result.workers = view.brokers, view.workers
    result.queues = _add_demands(view, ours)
    result.problems[:0] = _problems(view)
    result.complete &= not any(broker.error for broker in view.brokers)
    return result


def _read_runs(
    settings: Settings, database: Database, teams: Teams, recent: int | None, result: Status
) -> list[_Demand]:
    chosen = backlog.select_runs(database).where(of_teams(runs.c.team, teams))
    result.components = live_components(database)
    has_scheduler = any(component.kind == SCHEDULER for component in result.components)
    among = backlog.ON_A_QUEUE if recent is None else backlog.ALL_STATES
    placer, demands = _Placer(settings, database, result), []
    with database.read() as connection:
        if not has_scheduler and connection.execute(chosen.where(runs.c.state == states.QUEUED).limit(1)).first():
            result.problems.append("runs of Dags wait, and no scheduler is running. Start one: shunter scheduler")
        rows = [*connection.execute(chosen.where(runs.c.state == states.RUNNING))]
        rows += connection.execute(chosen.order_by(runs.c.id.desc()).limit(recent or 0))
        for _, run in sorted({run.id: run for run in rows}.items(), reverse=True):
            counts: Counter[str] = Counter()
            abandoned = backlog.is_abandoned(run)
            for group in backlog.count_groups(connection, run.id, among):
                counts[group.state] += group.count
                if run.state == states.RUNNING and group.state in backlog.ON_A_QUEUE:
                    since = None if group.state == states.RUNNING else backlog.waiting_since(connection, group)
                    demands.append(_Demand(group, run.team, placer.broker(run, group), since, abandoned))
            facts = run.id, run.name, run.team, run.state, backlog.owner_of(run), run.created_at, run.ended_at
            if recent is not None:
                result.runs.append(RunStatus(*facts, dict(counts)))
            if abandoned:
                result.problems.append(backlog.describe_abandoned(run))
    return demands


class _Placer:
    def __init__(self, settings: Settings, database: Database, result: Status) -> None:
        self._settings, self._database, self._result = settings, database, result
        self._executors: Executors | None = None

    def broker(self, run: Record, group: Group) -> Broker | None:
        try:
            self._executors = self._executors or Executors(self._settings, lambda: list_teams(self._database))
            return broker_of(self._settings, self._executors, run.team, group.executor, group.queue)
        except ShunterError as error:
            problem = f"these settings do not say where the tasks of run {run.id} go: {error}"
            if problem not in self._result.problems:
                self._result.problems.append(problem)
            return None


def _add_demands(view: FleetView, demands: list[_Demand]) -> list[QueueStatus]:
    """A broker knows best what was sent to it. Where there is none, or no answer, the database's word stands."""
    queues = {(queue.team, queue.broker, queue.name): queue for queue in view.queues}
    now = time.time()
    for demand in demands:
        group, broker = demand.group, demand.broker
        team, place = (broker.team, repr(broker.address)) if broker else (demand.team, group.executor)
        queue = queues.setdefault((team, place, group.queue), QueueStatus(group.queue, team, place, surveyed=False))
        if broker in view.errors:
            queue.problem = view.errors[broker]
        if group.state == states.READY:
            queue.backlog += group.count
            queue.stranded += group.count * demand.abandoned
            queue.waiting += group.count
        elif broker in view.surveys:
            if queue.oldest_wait is not None or queue.waiting == queue.backlog:
                continue
        elif group.state == states.QUEUED:
            queue.waiting += group.count
        elif not demand.abandoned or broker:
            queue.running += group.count
        if demand.since is not None:
            queue.oldest_wait = round(max(queue.oldest_wait or 0, now - demand.since), 3)
    for found in view.surveys.values():
        for queue in found.queues:
            queue.problem = obstacle(queue, found) if queue.waiting or queue.paused else None
    return sorted(queues.values(), key=lambda queue: (queue.team or "", queue.name))


def _problems(view: FleetView) -> list[str]:
    problems = []
    for broker in view.brokers:
        if broker.error:
            problems.append(f"team {broker.team}: {broker.error}" if broker.team else broker.error)
        if broker.full:
            problems.append(f"Redis at {broker.address} is at its maxmemory, and takes no new task. Raise maxmemory.")
        if broker.set_aside:
            problems.append(
                f"{counted(broker.set_aside, 'message')} on {broker.address} could not be run. "
                f"To see why: {command(broker.team, 'queues', 'set-aside')}"
            )
    problems += [queue.problem for queue in view.queues if queue.problem]
    return problems + [_describe_dead(worker) for worker in view.workers if not worker.alive]


def _describe_dead(worker: WorkerStatus) -> str:
    tasks = counted(worker.busy, "task")
    if not worker.busy:
        fate = "It was running nothing."
    elif worker.state == "lost":
        fate = f"Its {tasks} went back to the queue."
    elif worker.lease_left:
        fate = f"Unless it returns, its {tasks} will go back to the queue in {span(worker.lease_left)}."
    else:
        fate = f"Its {tasks} will go back to the queue once another worker is up."
    return f"the worker {worker.name} {describe_silence(worker)}. {fate} Check its host, and start it again."
