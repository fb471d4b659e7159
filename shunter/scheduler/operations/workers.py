"""Give orders to one scope's workers, wherever they run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.remote import remote_control
from shunter.broker_config.settings import Settings
from shunter.broker_config.survey import WorkerStatus
from shunter.scheduler.operations.fleet import FleetView, describe_silence, hint_other_team, scope_brokers, view_fleet
from shunter.scheduler.operations.wording import describe_scope
from shunter.sdk.errors import ShunterError, quote, suggest
from shunter.sdk.task import check_queue

_POLL = 0.25


@dataclass
class Reply:
    worker: str
    ok: bool
    message: str


def drain(settings: Settings, team: str | None, names: Sequence[str]) -> list[Reply]:
    """They take no new task, finish those that they have, and exit.

    A name is a worker's whole name, its part before the @, or a pattern such as `*@host1` or `*`.
    """
    return _order(settings, team, names, "shutdown")


def shutdown(settings: Settings, team: str | None, names: Sequence[str]) -> list[Reply]:
    """They stop their tasks, hand them back to their queues, and exit."""
    return _order(settings, team, names, "shutdown", now=True)


def add_queue(settings: Settings, team: str | None, names: Sequence[str], queue: str) -> list[Reply]:
    check_queue(queue)
    return _order(settings, team, names, "add_consumer", queue=queue)


def remove_queue(settings: Settings, team: str | None, names: Sequence[str], queue: str) -> list[Reply]:
    check_queue(queue)
    chosen = _choose(settings, team, names)
    served = {name for workers in chosen.values() for worker in workers for name in worker.queues}
    if queue not in served:
        raise ShunterError(f"none of those workers takes the queue {quote(queue)}.{suggest(queue, served)}")
    return _send(settings, chosen, "cancel_consumer", queue=queue)


@contextmanager
def departures(settings: Settings, team: str | None) -> Iterator[Callable[[Sequence[str]], list[str]]]:
    """Enter it before the order is given. Its function takes whole names, waits until those workers are gone, and
    returns those that fell silent instead of leaving. A broker that is away is waited for."""
    rabbits = [broker for broker in scope_brokers(settings.for_team(team)) if not broker.address.is_redis]
    if rabbits:
        from shunter.broker_config.rabbit.operate import Departures

        with closing(Departures(rabbits)) as heard:
            yield lambda names: heard.wait(names) + _wait_on_redis(settings, team, names)
    else:
        yield partial(_wait_on_redis, settings, team)


def _wait_on_redis(settings: Settings, team: str | None, names: Sequence[str]) -> list[str]:
    while True:
        view = view_fleet(settings, [team])
        left = [worker for worker in view.workers if worker.name in names]
        if not view.errors and all(worker.state == "lost" or worker.lease_left == 0 for worker in left):
            return [worker.name for worker in left]
        time.sleep(_POLL)


def _order(settings: Settings, team: str | None, names: Sequence[str], order: str, **arguments: Any) -> list[Reply]:
    return _send(settings, _choose(settings, team, names), order, **arguments)


def _answers_to(worker: WorkerStatus, name: str) -> bool:
    if name in (worker.name, worker.name.partition("@")[0]):
        return True
    return worker.alive and fnmatchcase(worker.name, name)


def _choose(settings: Settings, team: str | None, names: Sequence[str]) -> dict[Broker, list[WorkerStatus]]:
    view = view_fleet(settings, [team])
    for broker in view.brokers:
        if broker.error:
            raise ShunterError(broker.error)
    for name in names:
        if not any(_answers_to(worker, name) for worker in view.workers):
            raise _no_such_worker(settings, team, name, view)
    return {
        broker: [worker for worker in found.workers if any(_answers_to(worker, name) for name in names)]
        for broker, found in view.surveys.items()
    }


def _no_such_worker(settings: Settings, team: str | None, name: str, view: FleetView) -> ShunterError:
    hint = hint_other_team(settings, team, worker=lambda worker: _answers_to(worker, name))
    if not hint:
        Brokers(settings.for_team(team)).all()  # If it has no broker, that is the thing to say.
        hint = f"{suggest(name, (worker.name for worker in view.workers))} See `shunter workers list`."
    return ShunterError(f"{describe_scope(team)} has no worker{f' {quote(name)}' * (name != '*')}.{hint}")


def _send(settings: Settings, chosen: dict[Broker, list[WorkerStatus]], order: str, **arguments: Any) -> list[Reply]:
    replies = []
    for broker, workers in chosen.items():
        answers = {}
        if alive := sorted({worker.name for worker in workers if worker.alive}):
            with remote_control(settings.for_team(broker.team), broker) as remote:
                listening = remote.wait_until_listening(alive)
                answers = remote.ask(order, listening, team=broker.team, **arguments) if listening else {}
        for worker in workers:
            silence = "gave no answer" if worker.alive else describe_silence(worker)
            answer = answers.get(worker.name) or {"error": silence}
            replies.append(Reply(worker.name, "ok" in answer, str(answer.get("ok") or answer.get("error"))))
    return replies
