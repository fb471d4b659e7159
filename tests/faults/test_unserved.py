"""Tasks on a queue that no worker takes from."""

from tests.harness import wait_until


def test_an_unserved_queue_is_named_within_five_seconds_and_holds_up_no_other(site, celery_worker, broker, ledger):
    stuck = {"command": ledger.command(), "queue": "spark", "priority": 5}
    run = site.start_run([*[stuck] * 300, *["true"] * 100])
    wait_until(lambda: broker.waiting("spark"), "tasks to be sent")
    run.wait_for("no worker takes tasks from the queue 'spark'", timeout=5)
    wait_until(lambda: len(run.results()) == 100, "the other queue's tasks", 60)
    assert not ledger.starts
    site.worker("-q", "spark")
    assert len(run.finish(timeout=120)) == 400
    assert set(ledger.starts.values()) == {1}


def test_a_queue_is_named_when_its_last_worker_leaves(site, broker, ledger):
    worker = site.worker("-c", 1)
    run = site.start_run([ledger.held(), ledger.command()])
    ledger.wait_for_starts(1)
    worker.kill("SIGTERM")
    worker.wait_for("draining")
    ledger.open_gate()
    assert worker.wait() == 0
    run.wait_for("no worker takes tasks from the queue 'default'", timeout=5)
