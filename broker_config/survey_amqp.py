"""A look at RabbitMQ. It counts only the queues that it is asked for, and knows nothing of workers: they are asked."""

from collections import Counter

from shunter.broker_config.broker import Broker
from shunter.broker_config.remote import remote_control
from shunter.broker_config.settings import Settings
from shunter.broker_config.survey import QueueStatus, Survey, WorkerStatus

_UNKNOWN = (
    "RabbitMQ keeps no outcome counts and no record of dead workers. Shown are the workers that answered just now, "
    "their queues and those of unfinished runs."
)


def survey_amqp(settings: Settings, broker: Broker, queues: list[str], with_workers: bool) -> Survey:
    found = Survey(unknown=_UNKNOWN)
    with remote_control(settings, broker) as remote:
        confs = remote.ask("conf") if with_workers else {}
        ours = [name for name, conf in confs.items() if conf.get("team") == broker.team]
        stats, served, active = (remote.ask(ask, ours) if ours else {} for ask in ("stats", "active_queues", "active"))
        for name in ours:
            slots = stats.get(name, {}).get("pool", {}).get("max-concurrency", 0)
            running = Counter(task["delivery_info"]["routing_key"] for task in active.get(name, ()))
            names = [queue["name"] for queue in served.get(name, ())]
            found.workers.append(WorkerStatus(name, broker.team, "up", names, slots, running))
        for name in {*queues, *(name for worker in found.workers for name in worker.queues)}:
            found.queues.append(QueueStatus(name, broker.team, repr(broker.address), remote.queue_length(name)))
    return found
