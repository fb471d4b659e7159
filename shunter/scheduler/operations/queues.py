"""Pause, resume and purge a queue, and list the messages that could not be run."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from shunter.broker_config import operate
from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.operate import SetAside
from shunter.broker_config.options import core
from shunter.broker_config.settings import Settings
from shunter.broker_config.survey import survey, visit
from shunter.scheduler import states
from shunter.scheduler.installation import Installation
from shunter.scheduler.operations import backlog
from shunter.scheduler.operations.cancel import PATIENCE, see_through
from shunter.scheduler.operations.fleet import broker_of, hint_other_team, scope_brokers
from shunter.scheduler.operations.wording import command, describe_scope
from shunter.scheduler.runs import request_cancel
from shunter.scheduler.states import Cancel
from shunter.scheduler.tables import runs, tasks
from shunter.sdk.errors import ShunterError, quote, suggest
from shunter.sdk.task import check_queue


@dataclass
class Purged:
    queue: str
    #: Messages taken off the broker, and tasks that their runs had not sent yet.
    messages: int = 0
    backlog: int = 0
    #: Tasks whose runs have not recorded their end yet.
    unrecorded: int = 0
    notices: list[str] = field(default_factory=list)


def set_paused(settings: Settings, team: str | None, queue: str, paused: bool) -> bool:
    """Workers take nothing from a paused queue; what runs goes on. Returns whether anything changed."""
    instead = f"Take it from its workers instead: {command(team, 'workers', 'remove-queue', queue, '--all')}"
    with visit(find_queue(settings, team, queue, f"RabbitMQ cannot pause a queue. {instead}")) as link:
        return operate.set_paused(link, queue, paused)


def purge(installation: Installation, team: str | None, queue: str) -> Purged:
    """Cancel all that waits on a queue, whether or not it has been sent. What runs goes on."""
    refusal = "on RabbitMQ a purge could not record how its tasks ended. Cancel their runs instead: shunter cancel RUN"
    broker, result = find_queue(installation.settings, team, queue, refusal), Purged(queue)
    # Paused, or a task that is marked here could start before its run has seen the mark, and then be killed.
    with visit(broker) as link:
        was_open = operate.set_paused(link, queue, True)
    try:
        groups = _groups_on(installation, broker, queue)
        for group in groups:
            if group.state == states.READY:
                result.backlog += _cancel_backlog(installation, group, result)
        with visit(broker, announces=True) as link:
            result.messages = operate.purge(link, queue)
        purged_at = time.time()
    finally:
        if was_open:
            with visit(broker) as link:
                operate.set_paused(link, queue, False)
    for sent in {replace(group, state=states.QUEUED, count=0) for group in groups}:
        awaited = sent.rows & (tasks.c.since <= purged_at)
        result.unrecorded += see_through(installation, sent.run, awaited, PATIENCE, result.notices.append)
    return result


def _groups_on(installation: Installation, broker: Broker, queue: str) -> list[backlog.Group]:
    database, found = installation.database, []
    with database.read() as connection:
        for run in connection.execute(backlog.select_runs(database).where(runs.c.state == states.RUNNING)).all():
            for group in backlog.count_groups(connection, run.id, backlog.ON_A_QUEUE):
                if group.queue == queue:
                    with suppress(ShunterError):  # It has an executor that these settings lack, so not this broker.
                        if broker == broker_of(
                            installation.settings, installation.executors, run.team, group.executor, queue
                        ):
                            found.append(group)
    return found


def _cancel_backlog(installation: Installation, group: backlog.Group, result: Purged) -> int:
    with installation.database.write() as connection:
        request_cancel(connection, group.run, Cancel.REQUESTED, [])
        marked = connection.execute(tasks.update().where(group.rows).values(cancel=Cancel.REQUESTED.value)).rowcount
    awaited = group.rows & (tasks.c.cancel == Cancel.REQUESTED.value)
    result.unrecorded += see_through(installation, group.run, awaited, PATIENCE, result.notices.append)
    return marked


def find_queue(settings: Settings, team: str | None, queue: str, unless_redis: str) -> Broker:
    """A mistyped name must not look like a success."""
    check_queue(queue)
    scope = settings.for_team(team)
    names: list[str] = []
    if scope_brokers(scope) or not hint_other_team(settings, team, queue=queue):
        broker = Brokers(scope).for_queue(queue)
        if not broker.address.is_redis:
            raise ShunterError(unless_redis)
        if queue in (names := [each.name for each in survey(scope, broker).queues]):
            return broker
    hint = hint_other_team(settings, team, queue=queue) or f"{suggest(queue, names)} See `shunter queues list`."
    raise ShunterError(f"{describe_scope(team)} has no queue {quote(queue)}.{hint}")


def set_aside(settings: Settings, team: str | None, with_messages: bool = False) -> list[SetAside]:
    """Newest first. A message itself may hold a secret."""
    found, scope = [], settings.for_team(team)
    for broker in Brokers(scope).all():
        if broker.address.is_redis:
            with visit(broker) as link:
                found += operate.set_aside(link, with_messages)
        else:
            from shunter.broker_config.rabbit import operate as rabbit

            known = survey(scope, broker, [scope.get(core.DEFAULT_QUEUE)]).queues
            found += rabbit.set_aside(broker, [queue.name for queue in known], with_messages)
    return sorted(found, key=lambda each: -each.at)
