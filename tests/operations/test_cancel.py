"""`cancel` and `queues`."""

import json

import pytest
from celery import Celery

from tests.harness import wait_until
from tests.harness.processes import is_alive


def test_a_running_task_loses_its_whole_process_tree(site, either_executor, ledger):
    pids = site.folder / "pids"
    tree = f"sleep 600 & echo $! >> {pids}; (setsid sleep 600 & echo $! >> {pids}); wait"
    run = site.start_run([ledger.command(tree), ledger.held(), {"command": ledger.command(), "after": ["1"]}])
    ledger.wait_for_starts(2)
    wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 2, "the children")
    done = site.shunter("cancel", "last", 1)
    assert (done.returncode, done.stderr) == (0, "run 1: cancelled 1 task.\n")
    wait_until(lambda: not any(is_alive(int(pid)) for pid in pids.read_text().split()), "the children to end")
    ledger.open_gate()
    states = {name: row["state"] for name, row in run.finish(status=1).items()}
    assert states == {"1": "cancelled", "2": "success", "3": "upstream_failed"}
    assert "nothing to cancel" in site.shunter("cancel", "last").stderr


@pytest.mark.parametrize("owner", ["alive", "killed"])
def test_a_task_cancelled_while_no_worker_is_up_never_starts(site, broker, ledger, status, owner):
    run = site.start_run([ledger.command()] * 200)
    wait_until(broker.waiting, "tasks to be sent")
    if owner == "killed":
        run.kill()
    assert site.shunter("cancel", "last").stderr == "run 1: cancelled 200 tasks.\n"
    assert broker.waiting() == 0
    found = status()["runs"][0]
    assert (found["state"], found["tasks"]) == ("cancelled", {"cancelled": 200})
    site.worker()
    site.run(["true"])
    assert not ledger.starts


def test_cancelling_one_task_of_a_run_with_no_owner_starts_no_other(site, either_executor, ledger, status):
    run = site.start_run([ledger.held()] * 100)
    first = next(line for line in ledger.wait_for_starts(4) if line.task == "1")
    run.kill()
    before = status()["runs"][0]["tasks"]
    assert site.shunter("cancel", "last", 1, 100).returncode == 0
    assert not is_alive(first.pid)
    after = status()["runs"][0]
    assert (after["owner"], after["tasks"]["cancelled"], after["tasks"]["ready"]) == (None, 2, before["ready"] - 1)
    if either_executor == "LocalExecutor":
        assert ledger.starts.total() == 4
    ledger.open_gate()
    assert len(site.spawn("resume", "last", "--json").finish(status=1)) >= 90
    assert set(ledger.ends) == {str(number) for number in range(2, 100)}


def test_a_cancel_that_cannot_reach_the_broker_says_so_and_holds(site, ledger):
    server = site.redis(durable=True)
    site.use_celery(server.url)
    run = site.start_run([ledger.command()])
    wait_until(server.waiting, "the task to be sent")
    server.kill()
    done = site.shunter("cancel", "last", "--wait", 1)
    assert (done.returncode, "the cancel is stored, but 1 of 1 task did not end yet" in done.stderr) == (1, True)
    server.start()
    assert run.finish(status=1)["1"]["state"] == "cancelled"


def test_a_paused_queue_starts_nothing_until_it_is_resumed(site, celery_worker, broker, ledger, status):
    assert site.shunter("queues", "pause", "default").returncode == 0
    run = site.start_run([ledger.command()] * 3)
    wait_until(lambda: (status()["queues"]["default"]["oldest_wait"] or 0) > 1.5, "the tasks to have waited")
    assert "PAUSED" in site.shunter("queues", "list").stdout
    assert not ledger.starts
    assert site.shunter("queues", "resume", "default").returncode == 0
    assert len(run.finish()) == 3
    typo = site.shunter("queues", "pause", "defualt")
    assert (typo.returncode, "Did you mean 'default'?" in typo.stderr) == (2, True)


@pytest.mark.parametrize("owner", ["alive", "killed"])
def test_a_purge_ends_all_that_waits_and_nothing_else(site, broker, ledger, status, owner):
    site.worker("-c", 1)
    run = site.start_run([ledger.held(), *[ledger.command()] * 200, {"command": "true", "queue": "other"}])
    ledger.wait_for_starts(1)
    with Celery(broker=broker.url, backend=broker.url, set_as_current=False) as app:
        foreign = app.send_task("someone.elses", queue="default", priority=9)
        if owner == "killed":
            run.kill()
        assert "Add --yes" in site.shunter("queues", "purge", "default").stderr
        done = site.shunter("queues", "purge", "default", "--yes")
        assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "purged 201 tasks from the queue 'default'.")
        assert foreign.state == "REVOKED"
    found = status()
    assert found["runs"][0]["tasks"] == {"running": 1, "cancelled": 200, "queued": 1}
    assert (found["queues"]["default"]["waiting"], found["queues"]["default"]["paused"]) == (0, False)
    assert site.shunter("why", "last", 2).stdout.startswith("task 2 was purged from the queue default.")
    ledger.open_gate()
    ledger.wait_for_ends(1)
    assert ledger.starts == {"1": 1}


def test_a_team_cannot_touch_the_queue_of_another_on_the_same_redis(site, two_teams):
    site.set("celery", "team_b", broker_url=two_teams["team_a"].url)
    site.start_run(["true"], "--team", "team_a")
    wait_until(two_teams["team_a"].waiting, "the task to be sent")
    for action in (["pause"], ["purge", "--yes"]):
        done = site.shunter("queues", *action, "default", "--team", "team_b")
        assert (done.returncode, "the team 'team_b' has no queue 'default'" in done.stderr) == (2, True)
    assert "add --team team_a." in site.shunter("queues", "pause", "default").stderr
    assert two_teams["team_a"].waiting() == 1


def test_set_aside_messages_are_listed_without_their_contents(site, celery_worker, broker, status):
    broker.client.lpush("default", b"not a message: sesame \xff")
    wait_until(lambda: status()["problems"], "the message to be set aside")
    assert status()["problems"][0].endswith("could not be run. To see why: shunter queues set-aside")
    listed = site.shunter("queues", "set-aside").stdout
    assert "expected a Celery message" in listed
    assert "sesame" not in listed + site.shunter("queues", "set-aside", "--json").stdout
    (row,) = json.loads(site.shunter("queues", "set-aside", "--messages").stdout)
    assert (row["queue"], row["message"]) == ("default", "not a message: sesame \\xff")
