"""The executor as the scheduler calls it, with no scheduler."""

import json
import time
from unittest.mock import patch
from uuid import uuid4

import pytest

from shunter.broker_config.redis_client import SOCKET_TIMEOUT
from tests.airflow.messages import waiting_message
from tests.airflow.stack import OURS, setting, wait_until
from tests.harness import free_port


@pytest.fixture
def start(configure):
    started = []

    def start(line=OURS, env=None, **celery):
        from shunter.airflow import CeleryExecutor

        configure("", setting("core", executor=line) | (env or {}) | setting("celery", **celery))
        started.append(executor := CeleryExecutor(parallelism=2))
        executor.start()
        return executor

    yield start
    for executor in started:
        executor.end()


def queue(executor, name="default"):
    from tests.airflow.publish import workload

    executor.queue_workload(queued := workload(name), session=None)
    return queued


def test_a_frozen_broker_and_an_absent_backend_never_hold_the_scheduler(home, start):
    broker = home.redis()
    broker.freeze()
    executor = start(broker_url=broker.url, result_backend=f"db+postgresql://127.0.0.1:{free_port()}/absent")
    queue(executor)
    longest = 0
    for _ in range(30):
        began = time.monotonic()
        executor.heartbeat()
        longest = max(longest, time.monotonic() - began)
        time.sleep(0.1)
    assert longest < SOCKET_TIMEOUT / 2 and len(executor.running) == 1 and not executor.get_event_buffer()
    broker.thaw()
    wait_until(lambda: broker.waiting() == 1, "the workload to be published")


def test_airflows_gauges_follow_the_workloads(home, start):
    broker = home.redis()
    executor = start(broker_url=broker.url, result_backend=broker.url)

    def gauges():
        with patch("airflow.executors.base_executor.stats.gauge") as gauge:
            executor.heartbeat()
        return {call.args[0].split(".")[1]: call.kwargs["value"] for call in gauge.call_args_list}

    first, *_ = (queue(executor) for _ in range(3))
    assert gauges() == {"open_slots": 2, "queued_tasks": 3, "running_tasks": 0}
    assert gauges() == {"open_slots": 0, "queued_tasks": 1, "running_tasks": 2}
    executor.revoke_task(ti=first.ti)
    assert gauges() == {"open_slots": 1, "queued_tasks": 1, "running_tasks": 1}
    assert not executor.get_event_buffer()


def test_a_queue_name_that_no_broker_takes_fails_only_its_own_workload(home, start):
    broker = home.redis()
    executor = start(broker_url=broker.url, result_backend=broker.url)
    bad, _ = queue(executor, "q" * 300), queue(executor)
    executor.heartbeat()
    [(key, (state, reason))] = executor.get_event_buffer().items()
    assert (key, state) == (executor.workload_key(bad), "failed") and "256" in reason
    wait_until(lambda: broker.waiting() == 1, "the other to be published")


def test_among_several_executors_a_tasks_id_may_be_an_old_one_and_is_replaced(home, start):
    broker = home.redis()
    executor = start(f"LocalExecutor,{OURS}", broker_url=broker.url, result_backend=broker.url)
    old_id = queue(executor).ti.external_executor_id
    executor.heartbeat()
    [(state, new_id)] = executor.get_event_buffer().values()
    assert state == "queued" and new_id != old_id
    assert json.loads(waiting_message(broker)[1])["headers"]["id"] == new_id


def failure_of_a_callback(executor, **data):
    from airflow.executors.workloads import BundleInfo, ExecuteCallback

    callback = {"id": str(uuid4()), "fetch_method": "import_path", "data": {"path": "os.getpid", **data}}
    places = {"dag_rel_path": "dag.py", "bundle_info": BundleInfo(name="main"), "log_path": "callback.log"}
    executor.queue_workload(ExecuteCallback(callback=callback, token="t", **places), session=None)
    events = wait_until(lambda: executor.heartbeat() or executor.get_event_buffer(), "the callback to fail", 60)
    [(state, reason)] = events.values()
    assert state == "failed" and not executor.running
    return reason


def test_a_callback_that_no_worker_starts_gives_up_its_slot(home, start):
    broker = home.redis()
    executor = start(env=setting("scheduler", task_queued_timeout=1), broker_url=broker.url, result_backend=broker.url)
    assert failure_of_a_callback(executor) == "no worker started it within 1 s"
    wait_until(lambda: not broker.waiting(), "its message to be removed")


def test_a_queue_that_the_broker_refuses_is_not_tried_for_ever(home, start):
    broker = home.redis()
    broker.client.set("taken", "not a list")
    executor = start(broker_url=broker.url, result_backend=broker.url)
    assert "'taken'" in failure_of_a_callback(executor, queue="taken")
