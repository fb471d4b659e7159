"""Faults of Redis, and of the way to it."""

import pytest
import redis

from tests.faults.checks import assert_each_ran_once, let_pass, records, wait_for_remote_control
from tests.harness import wait_until
from tests.harness.processes import is_alive


def test_an_idle_worker_outlives_a_restart(site, broker, ledger):
    worker = site.worker()
    broker.restart()
    run = site.start_run([ledger.command()] * 10)
    assert_each_ran_once(run.finish(timeout=15), ledger, 10)
    wait_for_remote_control(site, worker, 15)


def test_connections_that_go_silent_are_replaced(site, proxy, ledger):
    worker = site.worker(env=proxy.env)
    wait_for_remote_control(site, worker, 30)
    run = site.start_run(
        [{"command": ledger.held(), "id": "a"}, {"command": ledger.command(), "after": ["a"]}], env=proxy.env
    )
    ledger.wait_for_starts(1)
    proxy.silence_existing()
    ledger.open_gate()
    assert_each_ran_once(run.finish(timeout=30), ledger, 2)
    wait_for_remote_control(site, worker, 30)


@pytest.mark.parametrize("how", ["away", "frozen"])
def test_an_outage_of_three_leases_restarts_nothing(site, ledger, how):
    broker = site.redis("--appendfsync", "always", durable=True)
    site.use_celery(broker.url, lease=3)
    workers = [site.worker(), site.worker()]
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    broker.kill() if how == "away" else broker.freeze()
    let_pass(9)
    broker.start() if how == "away" else broker.thaw()
    for worker in workers:
        worker.wait_for("the broker is back", timeout=10)
    # Once this has run, the grace is over and claims and reaping have resumed.
    site.run(["true"])
    ledger.open_gate()
    assert_each_ran_once(run.finish(), ledger, 1)


@pytest.mark.parametrize("how", ["restart", "flush"])
def test_an_emptied_redis_loses_nothing_and_restarts_nothing(site, broker, ledger, how):
    site.worker("-c", 2)
    run = site.start_run([f"echo before; {ledger.held()}; echo after"] * 2 + [ledger.command()] * 20)
    ledger.wait_for_starts(2)
    wait_until(lambda: broker.waiting() == 20, "20 queued tasks")
    broker.restart() if how == "restart" else broker.client.flushall()
    wait_until(lambda: broker.waiting() == 20, "the lost tasks to be sent again", timeout=15)
    site.worker()
    ledger.wait_for_ends(20)
    ledger.open_gate()
    results = run.finish()
    assert_each_ran_once(results, ledger, 22)
    assert results["1"]["stdout"] == results["2"]["stdout"] == "before\nafter\n"


def test_an_outcome_that_redis_lost_unread_is_settled_again(site, broker, ledger):
    site.worker()
    run = site.start_run([f"{ledger.held()}; echo done"])
    ledger.wait_for_starts(1)
    run.freeze()
    ledger.open_gate()
    wait_until(lambda: records(broker, "state") == ["done"], "the task to be settled")
    broker.restart()
    run.thaw()
    results = run.finish()
    assert_each_ran_once(results, ledger, 1)
    assert results["1"]["stdout"] == "done\n"


def test_a_stale_redis_runs_nothing_again(site, broker, ledger):
    run = site.start_run([ledger.command()] * 10 + [ledger.held()])
    wait_until(lambda: broker.waiting() == 11, "the tasks to be queued")
    broker.client.save()
    worker = site.worker()
    ledger.wait_for_starts(11)
    wait_until(lambda: len(run.results()) == 10, "ten results")
    broker.restart()
    worker.wait_for("may have lost data")
    site.run(["true"])  # It is queued behind the stale messages.
    ledger.open_gate()
    assert_each_ran_once(run.finish(), ledger, 11)


def test_a_stale_redis_does_not_bring_back_a_run_that_has_ended(site, broker, ledger):
    run = site.start_run([ledger.command()] * 10)
    wait_until(lambda: broker.waiting() == 10, "the tasks to be queued")
    broker.client.save()
    worker = site.worker()
    results = run.finish()
    worker.kill()
    broker.restart()
    assert broker.waiting() == 10
    site.worker("-c", 1)
    site.run(["true"])  # It is queued behind the stale messages.
    assert_each_ran_once(results, ledger, 10)


def test_primary_and_replica_swap_behind_a_proxy(site, broker, proxy, ledger):
    broker.client.config_set("repl-diskless-sync-delay", 0)
    replica = site.redis("--replicaof", "127.0.0.1", broker.port)
    site.env |= proxy.env
    site.worker()
    site.worker()
    run = site.start_run([{"command": ledger.held(), "id": "a"}, {"command": ledger.command(), "after": ["a"]}])
    ledger.wait_for_starts(1)
    wait_until(lambda: records(replica, "state") == ["running"], "the replica to catch up")
    replica.client.replicaof("NO", "ONE")
    proxy.target_port = replica.port
    # The old connections stay open, to what is now a read-only replica.
    broker.client.replicaof("127.0.0.1", replica.port)
    site.run(["true"])
    ledger.open_gate()
    assert_each_ran_once(run.finish(), ledger, 2)


@pytest.mark.parametrize(
    ("request_holds", "reply_holds"),
    [(b'"want"', b"shunter.run"), (b'"publish":[[', b""), (b'"settle":[[', b""), (b'"retire"', b"exit code 0")],
    ids=["claim", "publish", "settle", "outcome"],
)
def test_a_lost_reply_changes_nothing(site, proxy, ledger, request_holds, reply_holds):
    site.env |= proxy.env
    site.set("celery", max_redeliveries=0)
    site.worker()
    proxy.lose_reply(request_holds, reply_holds)
    results = site.run([f"{ledger.command()}; echo once"])
    assert proxy.replies_lost == 1
    assert_each_ran_once(results, ledger, 1)
    assert results["1"]["stdout"] == "once\n"


def test_a_full_redis_is_named_and_loses_nothing(site, broker, ledger):
    site.worker()
    tasks = [{"command": f"{ledger.held()}; echo kept", "id": "a"}, {"command": ledger.command(), "after": ["a"]}]
    run = site.start_run(tasks)
    ledger.wait_for_starts(1)
    broker.client.config_set("maxmemory", 1)
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        broker.client.set("a", "b")
    ledger.open_gate()
    run.wait_for("maxmemory")
    assert run.results()["a"]["stdout"] == "kept\n"
    broker.client.config_set("maxmemory", 0)
    assert_each_ran_once(run.finish(), ledger, 2)


@pytest.mark.parametrize("command", [("run", "--", "true"), ("worker",)])
def test_an_evicting_redis_is_refused(site, command):
    site.use_celery(site.redis("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru").url)
    done = site.shunter(*command)
    assert done.returncode == 2
    assert "allkeys-lru" in done.stderr
    assert "noeviction" in done.stderr


@pytest.mark.parametrize("command", [("run", "--", "true"), ("worker",)])
def test_a_frozen_redis_is_an_error_within_ten_seconds(site, command):
    broker = site.redis(password="hunter2")
    site.use_celery(broker.url)
    broker.freeze()
    done = site.shunter(*command, timeout=10)
    assert done.returncode == 2
    assert f"127.0.0.1:{broker.port}" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_timeout_is_enforced_while_redis_is_frozen(site, broker, ledger):
    site.worker()
    run = site.start_run([{"command": ledger.held(), "timeout": 3}])
    [start] = ledger.wait_for_starts(1)
    broker.freeze()
    wait_until(lambda: not is_alive(start.pid), "the task to be killed")
    broker.thaw()
    assert run.finish(1)["1"]["reason"] == "timed out after 3 s"


def test_worker_and_redis_dying_together_loses_nothing(site, broker, ledger, short_lease):
    first = site.worker()
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    first.kill()
    broker.restart()
    site.worker(name="second")
    ledger.open_gate()
    row = run.finish()["1"]
    assert (row["worker"], row["attempts"]) == ("second@test", 1)
    assert (ledger.starts, ledger.ends) == ({"1": 2}, {"1": 1})


def test_a_stale_redis_does_not_restart_what_must_not_be_redelivered(site, broker, ledger, short_lease):
    site.set("celery", max_redeliveries=0)
    run = site.start_run([ledger.held()])
    wait_until(lambda: broker.waiting() == 1, "the task to be queued")
    broker.client.save()
    worker = site.worker()
    wait_until(lambda: site.query("SELECT 1 FROM shunter_tasks WHERE state = 'running'"), "the start to be stored")
    worker.kill()
    broker.restart()
    site.worker()
    assert run.finish(status=1)["1"]["reason"].startswith("worker_lost")
    assert ledger.starts == {"1": 1}


def test_a_task_whose_message_was_purged_fails_with_the_cause(site, broker):
    run = site.start_run(["true"] * 3)
    wait_until(lambda: broker.waiting() == 3, "the tasks to be queued")
    broker.client.delete(*broker.client.keys("default*"))
    assert ["it was purged" in row["reason"] for row in run.finish(status=1).values()] == [True] * 3


def test_a_redis_that_is_too_old_is_refused(site):
    site.use_celery(site.redis("--rename-command", "HRANDFIELD", "").url)
    for command in (["run", "--", "true"], ["worker"]):
        done = site.shunter(*command)
        assert (done.returncode, "needs Redis 6.2" in done.stderr) == (2, True)
