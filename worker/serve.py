"""Put a worker together, and run it until it has drained."""

import gc
import logging
import signal
from contextlib import ExitStack

from shunter.broker_config.broker import Broker, Brokers
from shunter.broker_config.leases import Leases
from shunter.broker_config.results import open_results
from shunter.broker_config.settings import Settings
from shunter.broker_config.source import Source
from shunter.worker.celery_side import CelerySide
from shunter.worker.engine import Engine
from shunter.worker.plan import Plan
from shunter.worker.presence import Presence
from shunter.worker.runner import Runner

logger = logging.getLogger("shunter.worker")


def serve(settings: Settings, plan: Plan) -> None:
    """Call from the main thread: it takes over SIGTERM and SIGINT."""
    broker = Brokers(settings).for_worker(plan.queues)
    with ExitStack() as stack:
        presence = Presence(settings, plan.name, plan.pid_file)
        stack.callback(presence.release)
        runner = Runner(settings, plan.name, plan.preload, plan.environment, plan.capture_output)
        stack.callback(runner.close)
        source = _open_source(broker, plan)
        stack.callback(source.close)
        engine = Engine(plan, broker, source, runner)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: engine.soon(engine.stop_sooner))
        _check_results(broker)
        engine.connect()
        celery = CelerySide(settings, broker, engine)
        stack.callback(celery.stop)
        engine.on_reconnect = celery.reconnect
        engine.on_heartbeat = lambda: presence.update(engine.hindrance())
        gc.freeze()
        logger.info("%s ready: %d slot(s) for %s on %s", plan.name, plan.slots, ", ".join(plan.queues), broker.address)
        engine.run()
    logger.info("%s stopped", plan.name)


def _open_source(broker: Broker, plan: Plan) -> Source:
    kinds = {kind.name: kind for kind in plan.kinds}
    if broker.address.is_redis:
        return Leases(broker, plan.name, kinds)
    from shunter.broker_config.rabbit.source import RabbitSource

    return RabbitSource(broker, plan.name, kinds)


def _check_results(broker: Broker) -> None:
    if broker.results:
        store = open_results(broker)
        store.check()
        store.close()
