"""Celery's remote control commands, answered from the engine. Flower and `celery inspect` send them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from celery.platforms import signals
from celery.utils.functional import maybe_list
from celery.worker.control import control_command, inspect_command
from kombu import Exchange, Queue

from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError
from shunter.sdk.task import check_queue
from shunter.worker.engine import Engine
from shunter.worker.holdings import Held

Reply = dict[str, Any]


def ok(text: str) -> Reply:
    return {"ok": text}


def nok(text: str) -> Reply:
    return {"error": text}


def register(engine: Engine, settings: Settings, broker: Broker) -> None:
    """Replace those of Celery's own handlers that look at its pool and its consumer."""
    commands = _Commands(engine, settings, broker)
    for name in ("active", "active_queues", "conf", "query_task", "registered", "stats"):
        inspect_command(name=name)(getattr(commands, name))
    for name in ("add_consumer", "cancel_consumer", "pool_grow", "pool_shrink", "revoke", "shutdown", "terminate"):
        control_command(name=name)(_only_for(broker.team, getattr(commands, name)))
    inspect_command(name="dump_conf")(commands.conf)


def _only_for(own_team: str | None, handler: Callable[..., Reply]) -> Callable[..., Reply | None]:
    """Teams that share a broker hear each other's orders, and may have workers of the same name."""

    def obey(state: Any, team: str | None = own_team, **arguments: Any) -> Reply | None:
        return handler(state, **arguments) if team == own_team else None

    return obey


class _Commands:
    """These run in Celery's thread. Each takes Celery's `state` first."""

    def __init__(self, engine: Engine, settings: Settings, broker: Broker) -> None:
        self._engine, self._plan = engine, engine.plan
        self._brokers, self._broker = Brokers(settings), broker

    def active(self, state: Any, **_: Any) -> list[Reply]:
        return [self._describe(held) for held in list(self._engine.held.values())]

    def query_task(self, state: Any, ids: Any, **_: Any) -> Reply:
        found = (self._engine.held.get(attempt) for attempt in maybe_list(ids))
        return {held.claim.id: ("active", self._describe(held)) for held in found if held}

    def _describe(self, held: Held) -> Reply:
        name, detail = held.kind.describe(held.job.attempt)
        return {
            "id": held.claim.id,
            "name": name,
            "type": held.kind.name,
            "args": detail,
            "kwargs": {},
            "hostname": self._plan.name,
            "time_start": held.claim.delivery / 1000,
            "acknowledged": False,
            "delivery_info": {"exchange": "", "routing_key": held.claim.queue, "redelivered": held.claim.lost > 0},
            "worker_pid": held.job.pid,
        }

    def active_queues(self, state: Any, **_: Any) -> list[Reply]:
        return [Queue(name, Exchange(name), name).as_dict(recurse=True) for name in self._plan.queues]

    def registered(self, state: Any, **_: Any) -> list[str]:
        return [kind.name for kind in self._plan.kinds]

    def stats(self, state: Any, **_: Any) -> Reply:
        stats: Reply = state.consumer.controller.stats()
        # The rest of what Celery says of its connection includes the Sentinels' password.
        shown = ("hostname", "port", "transport", "virtual_host")
        broker = {key: value for key, value in stats.get("broker", {}).items() if key in shown}
        return stats | {"broker": broker, "prefetch_count": 0}

    def conf(self, state: Any, **_: Any) -> Reply:
        """Only what is known to hold no secret."""
        return {
            "broker_url": repr(self._broker.address),
            "result_backend": repr(self._broker.results or self._broker.address),
            "team": self._broker.team,
            "visibility_timeout": self._broker.lease,
            "max_redeliveries": self._broker.max_redeliveries,
        }

    def revoke(self, state: Any, task_id: Any, terminate: bool = False, signal: Any = None, **_: Any) -> Reply:
        attempts = [str(attempt) for attempt in maybe_list(task_id) or ()]
        try:
            number = signals.signum(signal or "TERM") if terminate else None
        except AttributeError, TypeError:
            return nok(f"expected the name of a signal, such as TERM or KILL, found {signal!r}")
        self._engine.soon(partial(self._engine.revoke, attempts, number))
        return ok(f"{'terminating' if terminate else 'revoking'} {', '.join(attempts)}")

    def terminate(self, state: Any, signal: Any, task_id: Any, **_: Any) -> Reply:
        return self.revoke(state, task_id, terminate=True, signal=signal)

    def pool_grow(self, state: Any, n: int = 1, **_: Any) -> Reply:
        slots = self._plan.slots + int(n)
        if slots < 1:
            return nok(f"a worker keeps at least one slot, and this one has {self._plan.slots}. Shut it down instead.")
        return self._change("slots", slots, f"{slots} slot(s)")

    def pool_shrink(self, state: Any, n: int = 1, **_: Any) -> Reply:
        return self.pool_grow(state, -int(n))

    def add_consumer(self, state: Any, queue: str, **_: Any) -> Reply:
        try:
            check_queue(queue)
            if self._brokers.for_queue(queue) != self._broker:
                raise ShunterError(f"the queue {queue!r} lives on another broker. Start a worker of its own.")
        except ShunterError as error:
            return nok(str(error))
        return self._change("queues", list(dict.fromkeys([*self._plan.queues, queue])), f"add consumer {queue}")

    def cancel_consumer(self, state: Any, queue: str, **_: Any) -> Reply:
        others = [name for name in self._plan.queues if name != queue]
        return self._change("queues", others, f"no longer consuming from {queue}")

    def _change(self, name: str, value: object, reply: str) -> Reply:
        setattr(self._plan, name, value)
        self._engine.soon(lambda: None)
        return ok(reply)

    def shutdown(self, state: Any, now: bool = False, **_: Any) -> Reply:
        self._engine.soon(self._engine.drain)
        if now:
            self._engine.soon(self._engine.stop_sooner)
        return ok("stopping now" if now else "draining")
