import os
import time

from redis import Redis

from benchmarks.systems import REDIS_URL, nothing
from shunter import Client, Task
from shunter.broker_config.settings import Settings
from shunter.executor import CeleryExecutor
from shunter.sdk import Attempt

client = Client()
CALL = bool(os.environ.get("BENCH_CALL"))


def submit():
    return client.submit(nothing if CALL else ["/bin/true"])


def wait(future):
    return future.result() if CALL else future.result().exit_code


def publish(count):
    """Until the broker has them all."""
    with CeleryExecutor(Settings.load()) as executor, Redis.from_url(REDIS_URL) as redis:
        executor.submit([Attempt(f"a{number}", Task(["/bin/true"], queue="unserved")) for number in range(count)])
        while redis.llen("unserved\x06\x166") < count:
            time.sleep(0.005)
