"""Our executor with our workers."""

import time

import jwt

from tests.airflow.stack import SECRET, fetch, read_notes, setting, wait_until


def test_a_tasks_log_shows_live_and_afterwards(stack):
    stack.scheduler()
    stack.worker(logs=True)
    run = stack.trigger("held")
    assert run.started()["worker"].startswith("ours")
    live = wait_until(lambda: "waiting at the gate" in (log := run.log("work")) and log, "the live log")
    assert f"127.0.0.1:{stack.log_port}" in live and "through the gate" not in live
    run.open_gate()
    assert run.finish() == {"work": ("success", 1)}
    assert "through the gate" in run.log("work")

    def status(name, claimed=None, key=SECRET, age=0):
        now = int(time.time()) - age
        claims = {"aud": "task-instance-logs", "iat": now, "nbf": now, "exp": now + 30, "filename": claimed or name}
        headers = {"Authorization": jwt.encode(claims, jwt.Key.load(key, "HS512"), "HS512")} if key else {}
        return fetch(f"http://127.0.0.1:{stack.log_port}/log/{name}", headers=headers)[0]

    logs = stack.home / "logs"
    name = str(next(logs.glob(f"dag_id=held/run_id={run.name}/**/*.log")).relative_to(logs))
    assert status(name) == 200
    assert {status(name, key=None), status(name, key="x" * 64), status(name, "other"), status(name, age=600)} == {403}
    assert status("../airflow.cfg") == status("absent.log") == 404


def test_workloads_leave_a_queue_by_priority(stack):
    stack.scheduler()
    run = stack.trigger("priorities")
    run.open_gate()
    wait_until(lambda: stack.broker.waiting("rare") == 3, "all three to be published")
    stack.worker("-q", "rare", "-c", 1)
    run.finish()
    assert [start["task"] for start in run.notes()] == ["high", "middle", "low"]


def test_callbacks_run_on_a_worker_and_a_failure_has_its_reason(stack):
    scheduler = stack.scheduler()
    stack.worker()
    run = stack.trigger("late")
    scheduler.wait_for("failed: RuntimeError: Callback subprocess exited with code 1", 240)
    wait_until(lambda: "completed successfully" in scheduler.logs(), "the other callback")
    run.open_gate()
    run.finish()

    assert sorted(each["fail"] for each in read_notes(stack.home / "deadlines")) == [False, True]


def test_a_connection_is_tested_on_a_worker(stack):
    stack.scheduler()
    worker = stack.worker(env=setting("celery", task_logs_to_stdout=True))
    body = {"connection_id": "here", "conn_type": "fs", "extra": f'{{"path": "{stack.folder}"}}'}
    token = stack.api("connections/enqueue-test", "POST", body)["token"]

    def result():
        found = stack.api("connections/enqueue-test", headers={"Airflow-Connection-Test-Token": token})
        return found["state"] in ("success", "failed") and found

    assert wait_until(result, "the connection test")["state"] == "success"
    wait_until(lambda: "Connection test finished" in worker.stdout(), "the worker to say so")


def test_a_task_that_is_marked_failed_is_stopped_and_frees_its_slot(stack):
    stack.scheduler()
    stack.worker("-c", 1)
    first = stack.trigger("held")
    first.started()
    stack.api(f"{first.path}/taskInstances/work", "PATCH", {"new_state": "failed"})
    second = stack.trigger("held")
    second.open_gate()
    assert second.finish() == {"work": ("success", 1)}
    assert first.finish() == {"work": ("failed", 1)}


def test_a_slot_is_free_when_its_task_has_ended_and_not_at_the_next_heartbeat(stack):
    stack.scheduler()
    worker = stack.worker(env=setting("workers", min_heartbeat_interval=250))
    assert stack.trigger("slow_to_exit").finish() == {"work": ("success", 1)}
    worker.wait_for("Workload finished", 60)


def test_a_sensor_that_is_due_again_before_its_last_poke_has_exited_is_not_failed(stack):
    stack.scheduler(env=setting("core", parallelism=1))
    stack.worker()
    run = stack.trigger("lingering_sensor")
    run.started()
    wait_until(lambda: run.states()["work"][0] == "scheduled", "the next poke to be due")
    run.open_gate()
    assert run.finish() == {"work": ("success", 1)}
