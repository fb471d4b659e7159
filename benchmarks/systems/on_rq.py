from redis import Redis
from rq import Queue

from benchmarks.systems import REDIS_URL, nothing

queue = Queue(connection=Redis.from_url(REDIS_URL))


def submit():
    return queue.enqueue(nothing)


def wait(job):
    return job.latest_result(timeout=600).return_value
