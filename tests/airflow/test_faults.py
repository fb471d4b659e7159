"""Airflow's own timeouts keep their defaults of 300 and 600 s, past what these tests wait. So the repairs are ours."""

import signal

import psutil
import pytest

from tests.airflow.messages import waiting_message, with_expired_token
from tests.airflow.stack import setting, wait_until
from tests.harness.processes import is_alive
from tests.harness.proxy import Proxy

SHORT_LEASE = setting("celery_broker_transport_options", visibility_timeout=5)


@pytest.mark.parametrize("killed", ["every process", "the main process"])
def test_a_dead_workers_task_dies_with_it_and_follows_airflows_retry_rules(stack, killed):
    stack.scheduler()
    worker = stack.worker(env=SHORT_LEASE)
    once, twice = stack.trigger("held"), stack.trigger("held_with_retry")
    pids = [once.started()["pid"], twice.started()["pid"]]
    worker.teardown() if killed == "every process" else worker.kill()
    wait_until(lambda: not any(map(is_alive, pids)), "the tasks to die")
    twice.open_gate()
    stack.worker()
    assert once.finish() == {"work": ("failed", 1)}
    assert twice.finish() == {"work": ("success", 2)}
    assert len(once.notes()) == 1 and "worker_lost: its worker died or fell silent once, last ours" in once.audit()


def test_a_workload_that_a_dead_worker_had_not_started_is_sent_again(stack):
    stack.scheduler()
    worker = stack.worker(env=SHORT_LEASE)
    [forker] = [child for child in psutil.Process(worker.pid).children() if "supervisor" in " ".join(child.cmdline())]
    forker.send_signal(signal.SIGSTOP)
    run = stack.trigger("held")
    wait_until(lambda: stack.broker.client.keys("shunter:1:held:*"), "the worker to claim it")
    stack.end(worker)
    run.open_gate()
    stack.worker()
    assert run.finish() == {"work": ("success", 1)}
    assert "sent again: It had not started: worker_lost" in run.audit()


def test_an_emptied_redis_loses_no_waiting_task_and_restarts_no_running_one(stack):
    scheduler = stack.scheduler()
    stack.worker("-c", 1)
    running = stack.trigger("held")
    running.started()
    waiting = stack.trigger("held")
    waiting_message(stack.broker)
    stack.broker.kill()
    unsent = stack.trigger("held")
    wait_until(lambda: unsent.states()["work"][0] == "queued", "the scheduler to work on without its broker")
    stack.broker.start()
    wait_until(lambda: stack.broker.ready() and stack.broker.waiting() == 2, "both to be on the queue")
    for run in (running, waiting, unsent):
        run.open_gate()
    for run in (running, waiting, unsent):
        assert run.finish() == {"work": ("success", 1)} and len(run.notes()) == 1
    assert scheduler.status == "running"


def test_a_task_runs_on_while_its_worker_is_cut_off_from_the_broker_past_its_lease(stack):
    stack.scheduler()
    proxy = Proxy(stack.broker.port)
    try:
        worker = stack.worker(env=SHORT_LEASE | setting("celery", broker_url=stack.broker.url_at(proxy.port)))
        run = stack.trigger("held")
        pid = run.started()["pid"]
        proxy.cut = True
        wait_until(lambda: not stack.broker.client.keys("shunter:1:held:*"), "the lease to run out")
        run.outlive_doubt()
        proxy.cut = False
        worker.wait_for("the broker is back")
        assert is_alive(pid)
        run.open_gate()
        assert run.finish() == {"work": ("success", 1)}
    finally:
        proxy.teardown()


def test_a_task_whose_token_expired_on_the_queue_gets_a_new_one(stack):
    stack.scheduler()
    run = stack.trigger("held")
    run.open_gate()
    key, message = waiting_message(stack.broker)
    stack.broker.client.lset(key, 0, with_expired_token(message))
    stack.worker()
    assert run.finish() == {"work": ("success", 1)}
    assert "sent again: It had not started: Declined: the Execution API answered 403" in run.audit()


def test_a_task_that_no_worker_can_start_fails_with_the_reason(stack):
    stack.scheduler()
    stack.worker(env=setting("core", execution_api_server_url="ftp://127.0.0.1/"))
    run = stack.trigger("held")
    assert run.finish() == {"work": ("failed", 1)}
    assert "it was sent 4 time(s) and never started: ValueError: Invalid execution API server URL" in run.audit()


def test_a_queue_with_no_worker_is_named(stack):
    scheduler = stack.scheduler()
    run = stack.trigger("held_on_rare_queue")
    run.open_gate()
    wait_until(lambda: "No Shunter worker takes tasks from the queue 'rare'" in run.audit(), "the audit log", pause=1)
    scheduler.wait_for("Start one: shunter worker --airflow -q rare")
    stack.worker("-q", "rare")
    assert run.finish() == {"work": ("success", 1)}


def test_a_task_stuck_in_queued_is_revoked_from_the_broker(stack):
    stack.scheduler(env=setting("scheduler", task_queued_timeout=3, task_queued_timeout_check_interval=1))
    run = stack.trigger("held_on_rare_queue")
    assert run.finish()["work"][0] == "failed"
    assert "stuck in queued tries exceeded" in run.audit()
    wait_until(lambda: not stack.broker.waiting("rare"), "its messages to be removed")


def test_a_new_scheduler_adopts_tasks_and_still_notices_their_workers_death(stack):
    stack.scheduler()
    doomed_worker = stack.worker("-c", 1, env=SHORT_LEASE)
    doomed = stack.trigger("held")
    doomed.started()
    stack.worker("-c", 1)
    healthy = stack.trigger("held")
    healthy.started()
    waiting = stack.trigger("held")
    waiting_message(stack.broker)
    stack.stop_scheduler()
    stack.scheduler().wait_for("Adopted 3 task(s)")
    stack.end(doomed_worker)
    assert doomed.finish() == {"work": ("failed", 1)} and "worker_lost" in doomed.audit()
    for run in (healthy, waiting):
        run.open_gate()
        assert run.finish() == {"work": ("success", 1)} and len(run.notes()) == 1
        assert "sent again" not in run.audit()
