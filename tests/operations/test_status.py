"""`status` and `why`: one command says what is wrong, and what to do."""

import json

from tests.harness import wait_until


def why(site, *arguments):
    done = site.shunter("why", "last", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_mistyped_queue_is_named_while_the_others_run(site, celery_worker, broker, status):
    run = site.start_run(["true", *[{"command": "true", "queue": "defualt"}] * 300])
    run.wait_for("no worker takes tasks from the queue 'defualt'")
    wait_until(lambda: "1" in run.results(), "the task on the served queue")

    found = status()
    queue = found["queues"]["defualt"]
    assert (queue["waiting"], queue["backlog"], queue["workers"]) == (300, 300 - broker.waiting("defualt"), [])
    assert 0 < queue["backlog"] < 300
    assert queue["oldest_wait"] > 1
    assert found["queues"]["default"]["problem"] is None
    assert found["runs"][0]["tasks"]["success"] == 1
    remedy = "Did you mean 'default'? Start one: shunter worker -q defualt"
    shown = site.shunter("status").stdout
    assert "NO WORKER" in next(line for line in shown.splitlines() if line.startswith("defualt"))
    assert remedy in shown
    assert f"{remedy}\n  and 299 more like it" in why(site)
    assert remedy in why(site, 301)


def test_a_large_run_is_counted_by_state_and_queue(site, broker, status):
    later = [{"command": "true", "after": ["1"]}] * 500
    site.start_run([*({"command": "true", "queue": queue} for queue in "aab" * 1000), *later])
    wait_until(lambda: broker.waiting("a") and broker.waiting("b"), "tasks to be sent")
    found = status()
    assert [found["queues"][name]["waiting"] for name in "ab"] == [2000, 1000]
    counts = found["runs"][0]["tasks"]
    assert (counts["queued"] + counts["ready"], counts["waiting"]) == (3000, 500)


def test_why_a_task_waits(site, broker, ledger):
    site.set("shunter", retry_delay="4m")
    site.worker("-c", 1, name="w")
    first = [{"id": "flaky", "command": "exit 3", "retries": 1}, {"id": "held", "command": ledger.held()}]
    last = [{"id": "next", "command": "true", "after": ["held"]}]
    site.start_run([*first, *[{"id": f"t{n}", "command": "true"} for n in range(100)], *last])
    ledger.wait_for_starts(1)
    wait_until(lambda: "has been running on w@test" in why(site, "held"), "the start to be recorded")

    flaky = why(site, "flaky").splitlines()
    assert flaky[0].startswith("task flaky did not succeed (exit code 3), and attempt 2 is due in ")
    assert flaky[1].endswith("on w@test: exit code 3")
    assert "waits for 'held' (running). See: shunter why 1 held" in why(site, "next")
    assert "with 7 ahead of it, and all its slots are busy (1). To add more: shunter worker -q default" in why(
        site, "t7"
    )
    assert "with about 99 ahead of it" in why(site, "t99")
    site.shunter("queues", "pause", "default")
    assert "is paused. To resume it: shunter queues resume default" in why(site, "t7")
    assert [task["task"] for task in json.loads(why(site, "--json"))["tasks"]] == ["t0", "flaky", "held", "next"]


def test_why_a_run_failed(site):
    site.set("shunter", retry_delay=0)
    tasks = [{"id": "a", "command": "exit 4", "retries": 1}, {"id": "b", "command": "true", "after": ["a"]}, "true"]
    site.run(tasks, status=1)
    run, failed, first, second, skipped = why(site).splitlines()
    assert run.startswith("run 1 failed (1 success, 1 failed, 1 upstream_failed). To run again")
    assert failed.endswith("exit code 4. For its output: shunter logs 1 a")
    assert (first.split()[:2], second.split()[:2]) == (["attempt", "1"], ["attempt", "2"])
    assert skipped == "task b was not run, because task 'a' did not succeed."
    unknown = site.shunter("why", 1, "c")
    assert (unknown.returncode, unknown.stderr) == (2, "error: run 1 has no task 'c'. It has 'a', 'b', '3'.\n")


def test_a_killed_worker_is_named_before_and_after_its_lease_ends(site, ledger, status):
    site.use_celery(site.redis().url, lease=4)
    worker = site.worker(name="doomed")
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    wait_until(lambda: status()["workers"]["doomed@test"]["running"] == {"default": 1}, "its task to show")
    run.freeze()  # It would end the lease.
    worker.kill()
    wait_until(lambda: status()["workers"]["doomed@test"]["state"] == "silent", "its silence to show")
    assert "was running on doomed@test, which has given no sign of life" in why(site, 1)
    run.thaw()
    wait_until(lambda: status()["workers"]["doomed@test"]["state"] == "lost", "its lease to end")
    assert "the worker doomed@test died or was cut off" in site.shunter("status").stdout
    assert "lost its worker (doomed@test died or was cut off)" in why(site)


def test_a_run_without_an_owner_is_named(site, broker, status):
    run = site.start_run(["true"] * 100)
    wait_until(broker.waiting, "tasks to be sent")
    run.kill()
    found = status()
    assert found["runs"][0]["owner"] is None
    assert found["queues"]["default"]["stranded"] == 100 - broker.waiting()
    assert "To carry on: shunter resume 1" in found["problems"][-1]
    site.worker(name="w")
    wait_until(lambda: "task 1 has ended on w@test (exit code 0)" in why(site, 1), "the unrecorded outcome")
    assert "nothing drives the run. To carry on: shunter resume 1" in why(site, 100)


def test_one_bad_broker_hides_no_other_team(site, two_teams, status):
    site.worker("--team", "team_b", name="b")
    site.start_run(["true"], "--team", "team_a")
    wait_until(two_teams["team_a"].waiting, "the task to be sent")
    assert [(row["team"], row["name"]) for row in json.loads(site.shunter("workers", "list", "--json").stdout)] == [
        ("team_b", "b@test")
    ]
    assert status("--team", "team_a")["workers"] == {}
    assert "Did you mean 'team_" in site.shunter("status", "--team", "team_c").stderr

    wrong = {"AIRFLOW__TEAM_A___CELERY__BROKER_URL": two_teams["team_a"].url.replace("sesame", "hunter2")}
    done = site.shunter("status", env=wrong)
    assert done.returncode == 1
    assert "team team_a: cannot use Redis" in done.stdout
    assert "Check the user and password" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert site.shunter("workers", "list", "--team", "team_a", env=wrong).stdout == "No worker can be seen.\n"

    two_teams["team_a"].freeze()
    done = site.shunter("status")
    assert done.returncode == 1
    assert "b@test" in done.stdout
    assert "BROKER AWAY" in done.stdout


def test_brokers_are_shown_while_the_database_is_away(site, celery_worker):
    site.set("database", sql_alchemy_conn=f"sqlite:///{site.folder}/no/such.db")
    done = site.shunter("status")
    assert done.returncode == 1
    assert "worker@test" in done.stdout
    assert "cannot use the metadata database" in done.stdout


def test_watch_goes_on_and_names_are_only_text(site, ledger):
    watch = site.spawn("status", "--watch")
    watch.wait_for("No run yet.")
    site.spawn("run", "--", "sh", "-c", ledger.held())
    watch.wait_for("on LocalExecutor")
    path = site.folder / "[red]x\x1b[2J.txt"
    path.write_text("true\n")
    site.shunter("run", path.name)
    watch.wait_for("[red]x\\x1b[2J.txt")
    assert "\x1b" not in watch.stdout()
