from celery import Celery

from benchmarks.systems import REDIS_URL, run_true

app = Celery("bench", broker=REDIS_URL, backend=REDIS_URL)
app.conf.update(task_acks_late=True)
submit = app.task(name="run_true")(run_true).delay


def wait(result):
    return result.get()


def publish(count):
    with app.producer_or_acquire() as producer:
        for _ in range(count):
            app.send_task("run_true", producer=producer, ignore_result=True, queue="unserved")
