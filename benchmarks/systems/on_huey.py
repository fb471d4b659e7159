from huey import RedisHuey

from benchmarks.systems import REDIS_URL, run_true

huey = RedisHuey("bench", url=REDIS_URL)
submit = huey.task()(run_true)


def wait(result):
    return result.get(blocking=True, backoff=1)
