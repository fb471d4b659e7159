"""Faults of the process that owns a run."""

import pytest

from tests.faults.checks import assert_each_ran_once, records
from tests.harness import wait_until
from tests.harness.processes import is_alive


def resume(site, **options):
    return site.spawn("resume", "last", "--json", **options)


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_a_submitter_killed_around_publishing_is_resumed(site, broker, proxy, ledger, when):
    site.worker("-c", 4)
    if when == "before":
        proxy.cut_at(b'"publish":[[')
    elif when == "during":
        proxy.cut_at(b'"publish":[[', delivered=True)
    run = site.start_run([f"echo a; {ledger.held()}; echo b"] * 100, env=proxy.env)
    if when == "before":
        wait_until(lambda: proxy.cut, "the request to publish")
    else:
        ledger.wait_for_starts(4)
    run.kill()
    assert bool(records(broker, "state")) == (when != "before")
    resumed = resume(site)
    ledger.wait_for_starts(4)
    ledger.open_gate()
    results = resumed.finish()
    assert_each_ran_once(results, ledger, 100)
    assert {row["stdout"] for row in results.values()} == {"a\nb\n"}


def test_tasks_that_end_without_an_owner_are_not_repeated(site, broker, ledger):
    site.worker()
    run = site.start_run([{"command": ledger.held(), "id": "a"}, {"command": ledger.command(), "after": ["a"]}])
    ledger.wait_for_starts(1)
    run.kill()
    ledger.open_gate()
    wait_until(lambda: records(broker, "state") == ["done"], "the first task to be settled")
    assert ledger.starts == {"a": 1}
    assert_each_ran_once(resume(site).finish(), ledger, 2)


def test_of_two_racing_resumes_one_owns_the_run(site, broker, ledger):
    site.worker()
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    run.kill()
    racers = [resume(site), resume(site)]
    [loser] = wait_until(lambda: [each for each in racers if each.status == "exited"], "one to give way")
    racers.remove(loser)
    assert loser.wait() == 2
    assert f"is being driven by process {racers[0].pid}" in loser.stderr()
    ledger.open_gate()
    assert_each_ran_once(racers[0].finish(), ledger, 1)


def test_an_owner_that_was_frozen_past_its_lease_changes_nothing(site, broker, ledger):
    site.worker()
    run = site.start_run([{"command": ledger.held(), "id": "a"}, {"command": ledger.command(), "after": ["a"]}])
    ledger.wait_for_starts(1)
    wait_until(lambda: site.query("SELECT 1 FROM shunter_tasks WHERE state = 'running'"), "the start to be stored")
    with site.database_locked():  # Frozen in mid-transaction, it would keep SQLite from everyone.
        run.freeze()
    resumed = resume(site)
    wait_until(lambda: records(broker, "fence") == ["2"], "the run to be taken over", 60)
    run.thaw()
    assert run.wait() == 2
    assert "taken over" in run.stderr()
    ledger.open_gate()
    assert_each_ran_once(resumed.finish(), ledger, 2)


def test_a_late_result_of_an_earlier_attempt_changes_nothing(site, broker, ledger, short_lease):
    site.set("celery", max_redeliveries=0)
    first = site.worker(name="first")
    late = "if [ $SHUNTER_ATTEMPT = 1 ]; then until [ -e stop ]; do sleep 0.1; done; exit 9; fi"
    run = site.start_run([f"{ledger.command()}; {late}; until [ -e gate ]; do sleep 0.1; done"], "--retries", 1)
    [stale] = ledger.wait_for_starts(1)
    first.freeze()
    site.worker(name="second")
    ledger.wait_for_starts(2)
    (site.folder / "stop").touch()
    wait_until(lambda: not is_alive(stale.pid), "the first attempt to end")
    first.thaw()
    first.wait_for("the broker is back")
    ledger.open_gate()
    row = run.finish()["1"]
    assert (row["state"], row["attempts"], row["worker"]) == ("success", 2, "second@test")


def test_local_tasks_die_with_their_owner_and_run_again_on_resume(site, ledger):
    run = site.start_run([ledger.command(), ledger.held()])
    wait_until(lambda: run.results(), "the first task to end")
    starts = ledger.wait_for_starts(2)
    run.kill()
    wait_until(lambda: not any(is_alive(start.pid) for start in starts), "the tasks to die", 5)
    ledger.open_gate()
    assert list(resume(site).finish()) == ["2"]
    assert ledger.starts == {"1": 1, "2": 2}
