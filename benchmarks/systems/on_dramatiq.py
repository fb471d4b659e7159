import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.systems import REDIS_URL, run_true

broker = RedisBroker(url=REDIS_URL, middleware=[Results(backend=RedisBackend(url=REDIS_URL))])
dramatiq.set_broker(broker)
submit = dramatiq.actor(run_true, store_results=True).send


def wait(message):
    return message.get_result(block=True, timeout=600_000)
