"""Ctrl-C, crashes, `shunter resume` and `shunter stop`."""

import os

import pytest

from tests.harness import wait_until
from tests.harness.processes import is_alive


def states(results):
    return {name: row["state"] for name, row in results.items()}


def start_halfway(site, ledger):
    """One task is done, one is running and one waits for that."""
    run = site.start_run(
        [
            {"id": "done", "command": ledger.command()},
            {"id": "running", "command": ledger.held(), "after": ["done"]},
            {"id": "waiting", "command": ledger.command(), "after": ["running"]},
        ]
    )
    pid = ledger.wait_for_starts(2)[1].pid
    wait_until(run.results, "the first task to be printed")
    return run, pid


@pytest.mark.parametrize("signal", ["SIGINT", "SIGTERM"])
def test_a_signal_cancels_the_tasks_and_resume_carries_on(site, either_executor, ledger, signal):
    run, pid = start_halfway(site, ledger)
    run.kill(signal)
    assert states(run.finish(130)) == {"done": "success", "running": "cancelled", "waiting": "cancelled"}
    assert not is_alive(pid)
    assert "To carry on: shunter resume 1" in run.stderr()
    ledger.open_gate()
    assert states(site.spawn("resume", "last", "--json").finish()) == {"running": "success", "waiting": "success"}
    assert ledger.starts == {"done": 1, "running": 2, "waiting": 1}


def test_a_second_ctrl_c_does_not_wait_for_a_worker_that_is_stuck(site, celery_worker, ledger):
    run, _ = start_halfway(site, ledger)
    celery_worker.container.freeze()
    run.kill("SIGINT")
    run.wait_for("Press Ctrl-C again")
    run.kill("SIGINT")
    assert run.wait() == 130
    assert "1 unfinished" in run.stderr()
    celery_worker.container.thaw()
    ledger.open_gate()
    assert states(site.spawn("resume", "1", "--json").finish()) == {"running": "success", "waiting": "success"}


def test_resume_after_a_crash_repeats_nothing_that_finished(site, either_executor, ledger):
    run, pid = start_halfway(site, ledger)
    run.kill()
    if either_executor == "LocalExecutor":
        wait_until(lambda: not is_alive(pid), "the task to die with its executor")
    ledger.open_gate()
    resumed = site.spawn("resume", "last", "--json")
    assert states(resumed.finish()) == {"running": "success", "waiting": "success"}
    assert "run 1: 3 succeeded" in resumed.stderr()
    assert ledger.ends == {"done": 1, "running": 1, "waiting": 1}
    assert ledger.starts["running"] == (2 if either_executor == "LocalExecutor" else 1)


def test_failures_are_run_again_only_on_request(site, ledger):
    tasks = [
        {"id": "good", "command": ledger.command()},
        {"id": "mended", "command": ledger.command("test -e fix || exit 1")},
        {"id": "next", "command": ledger.command(), "after": ["mended", "good"]},
    ]
    site.run(tasks, status=1)
    (site.folder / "fix").touch()
    assert site.spawn("resume", "1", "--json").finish(1) == {}
    results = site.spawn("resume", "1", "--failed", "--json").finish()
    assert {name: row["attempts"] for name, row in results.items()} == {"mended": 2, "next": 1}
    assert site.spawn("resume", "1", "--failed", "--json").finish() == {}
    assert ledger.starts == {"good": 1, "mended": 2, "next": 1}


def test_a_run_whose_owner_lives_is_not_taken_from_it(site, ledger):
    run, _ = start_halfway(site, ledger)
    done = site.shunter("resume", "last")
    assert done.returncode == 2 and str(run.pid) in done.stderr
    ledger.open_gate()
    run.finish()
    assert set(ledger.starts.values()) == {1}


def test_stop_drains_and_a_second_stop_hands_back(site, celery_broker, ledger):
    chosen = site.worker("--pid", "chosen.pid", name="chosen")
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    other = site.worker(name="other")
    assert site.shunter("stop", "--pid", "chosen.pid").returncode == 0
    chosen.wait_for("draining")
    assert (chosen.status, ledger.starts) == ("running", {"1": 1})
    site.shunter("stop", "--pid", "chosen.pid")
    assert chosen.wait() == 0
    assert ledger.wait_for_starts(2)[1].worker == "other@test"
    site.shunter("stop")
    other.wait_for("draining")
    ledger.open_gate()
    assert run.finish()["1"]["worker"] == "other@test"
    assert other.wait() == 0
    assert site.shunter("stop").returncode == 1


def test_stop_never_signals_the_pid_in_a_stale_file(site):
    (site.folder / "old.pid").write_text(f"{os.getpid()}\n")
    done = site.shunter("stop", "--pid", "old.pid")
    assert done.returncode == 1 and "stale" in done.stderr


def test_a_local_task_that_keeps_dying_with_its_owner_fails(site, ledger):
    site.set("celery", max_redeliveries=1)
    run = site.start_run([ledger.held()])
    for restarts in range(2):
        recorded = f"SELECT 1 FROM shunter_tasks WHERE state = 'running' AND restarts = {restarts}"
        ledger.wait_for_starts(restarts + 1)
        wait_until(lambda query=recorded: site.query(query), "the start to be recorded")
        run.kill()
        run = site.spawn("resume", "last", "--json")
    assert (run.finish(1)["1"]["reason"].startswith("worker_lost"), ledger.starts) == (True, {"1": 2})
