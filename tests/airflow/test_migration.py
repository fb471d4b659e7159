"""Stock and Shunter on one broker, in every order of a rolling change."""

import json

from tests.airflow.messages import waiting_message, with_expired_token
from tests.airflow.stack import setting, wait_until


def record(stack, message):
    rows = stack.sql("SELECT status FROM celery_taskmeta WHERE task_id = %s", json.loads(message)["headers"]["id"])
    return rows and rows[0][0]


def succeeded_once(run):
    run.open_gate()
    return run.finish() == {"work": ("success", 1)} and len(run.notes()) == 1


def test_the_stock_executor_hears_of_successes_and_deaths_on_our_workers(stack):
    scheduler = stack.scheduler(stock=True)
    short_lease = setting("celery_broker_transport_options", visibility_timeout=5)
    doomed_worker = stack.worker(env=short_lease)
    doomed = stack.trigger("held")
    assert doomed.started()["worker"].startswith("ours")
    stack.worker()
    stack.end(doomed_worker)
    assert succeeded_once(stack.trigger("held"))
    scheduler.wait_for("executor_state=success")
    assert doomed.finish() == {"work": ("failed", 1)}


def test_duplicates_on_our_workers_never_fail_a_task_of_the_stock_executor(stack):
    stack.scheduler(stock=True)
    run = stack.trigger("held")
    _, message = waiting_message(stack.broker)
    stack.stock_worker()
    assert run.started()["worker"] is None
    worker = stack.worker("-q", "spare")
    for copy, refusal in ((message, "already runs elsewhere"), (with_expired_token(message), "answered 403")):
        # Our worker remembers an id for a minute, and would drop the second copy unseen.
        stack.broker.client.delete(f"shunter:1:attempt:{json.loads(message)['headers']['id']}")
        stack.broker.client.lpush("spare", copy)
        worker.wait_for(refusal, 240)
    run.outlive_doubt()
    assert record(stack, message) == "STARTED"
    assert succeeded_once(run)


def test_tasks_run_on_through_a_change_of_executor_and_back(stack):
    stack.scheduler(stock=True)
    stack.stock_worker("-c", 1)
    on_stock = stack.trigger("held")
    on_stock.started()
    waiting = stack.trigger("held_on_rare_queue")
    waiting_message(stack.broker, "rare")
    worker = stack.worker("-c", 1)
    on_ours = stack.trigger("held")
    assert on_ours.started()["worker"].startswith("ours")

    stack.scheduler().wait_for("Adopted 3 task(s)")
    on_stock.outlive_doubt()
    assert succeeded_once(on_ours)
    stack.worker("-q", "rare")
    assert succeeded_once(waiting)
    sent_by_us = stack.trigger("held")
    assert sent_by_us.started()["worker"].startswith("ours")

    scheduler = stack.scheduler(stock=True)
    scheduler.wait_for("Adopted the following 2 tasks")
    assert succeeded_once(on_stock) and succeeded_once(sent_by_us)
    wait_until(lambda: scheduler.logs().count("executor_state=success") == 2, "the stock executor to hear of both")
    assert worker.status == "running"


def test_our_executor_never_resends_or_fails_a_stock_workers_running_task(stack):
    scheduler = stack.scheduler()
    refused = stack.trigger("held")
    _, message = waiting_message(stack.broker)
    worker = stack.stock_worker()
    assert refused.started()["worker"] is None
    # As the stock worker's own visibility timeout does, hours later.
    stack.broker.client.lpush("default", with_expired_token(message))
    wait_until(lambda: record(stack, message) == "FAILURE", "the duplicate to be refused")
    forgotten = stack.trigger("held")
    forgotten.started()
    stack.broker.restart()
    forgotten.outlive_doubt()
    assert not stack.broker.waiting()
    assert succeeded_once(refused) and succeeded_once(forgotten)
    assert "sent again" not in refused.audit() + forgotten.audit()

    # A stock worker does not always take tasks again after Redis has restarted.
    stack.end(worker)
    stack.stock_worker()
    heard = scheduler.logs().count("executor_state=success")
    assert succeeded_once(stack.trigger("held"))
    wait_until(lambda: scheduler.logs().count("executor_state=success") > heard, "its record to be read")
    client = stack.broker.client
    wait_until(lambda: all(client.ttl(key) != -1 for key in client.keys("shunter:1:attempt:*")), "nothing to be left")
