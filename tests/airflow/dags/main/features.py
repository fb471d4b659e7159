"""What Airflow's examples show only slowly, or not at all."""

import os
import signal
from datetime import timedelta

from airflow.providers.standard.sensors.python import PythonSensor
from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.sdk import DAG, DeadlineAlert, DeadlineReference, SyncCallback, task
from notes import deadline_missed, held, note


def callback(name):
    return lambda context: note(context["dag_run"].conf["folder"], "callbacks", callback=name)


def second_poke(dag_run):
    note(dag_run.conf["folder"], "pokes")
    with open(f"{dag_run.conf['folder']}/pokes") as pokes:
        return len(pokes.readlines()) > 1


with DAG("features", on_failure_callback=callback("dag failure")):

    @task(retries=1, retry_delay=0, on_retry_callback=callback("retry"), on_success_callback=callback("success"))
    def flaky(ti):
        assert ti.try_number > 1

    @task(on_failure_callback=callback("failure"))
    def fails():
        raise ValueError("on purpose")

    @task
    def killed():
        os.kill(os.getpid(), signal.SIGKILL)

    @task(execution_timeout=timedelta(seconds=1))
    def times_out():
        signal.pause()

    @task
    def never():
        pass

    flaky(), killed(), times_out()
    fails() >> never()
    WaitSensor(task_id="deferred", time_to_wait=timedelta(seconds=1), deferrable=True)
    # Under the stock executor, a sensor fails if it is due again before its last poke has been reported.
    PythonSensor(task_id="rescheduled", python_callable=second_poke, mode="reschedule", poke_interval=30)

alerts = [
    DeadlineAlert(
        reference=DeadlineReference.DAGRUN_QUEUED_AT,
        interval=timedelta(seconds=1),
        callback=SyncCallback(deadline_missed, kwargs={"folder": os.environ["AIRFLOW_HOME"], "fail": fail}),
    )
    for fail in (False, True)
]
with DAG("late", deadline=alerts):
    task(held)()
