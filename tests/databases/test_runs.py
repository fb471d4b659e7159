"""Runs and Dags on each database."""

import json

from tests.harness import wait_until


def test_a_run_and_the_commands_that_look_at_it(site, url, ledger):
    tasks = [
        {"id": "a", "command": "head -c 300000 /dev/zero | tr '\\0' x"},
        {"id": "A", "call": "tests.functions:echo", "args": ["🚂\0"], "after": ["a"]},
        {"id": "a ", "command": "true"},
        {"id": "🚂", "command": "echo 日本; test -e gate", "retries": 1},
        {"id": "held", "command": ledger.held()},
        {"id": "last", "command": "true", "after": ["🚂", "held"]},
    ]
    site.set("core", retry_delay=0.01)
    run = site.start_run(tasks)
    wait_until(lambda: len(run.results()) == 5 or run.status == "exited", "all but one to end", 60)
    assert json.loads(site.shunter("status", "--json").stdout)["runs"][0]["tasks"]["success"] == 3
    assert "task 🚂 failed" in site.shunter("why", "last").stdout
    assert site.shunter("logs", "last", "a").stdout == "x" * 300_000
    assert site.shunter("cancel", "last", "held").returncode == 0
    results = run.finish(1)
    assert (results["A"]["result"], results["🚂"]["attempts"], results["held"]["state"]) == ("🚂\0", 2, "cancelled")
    ledger.open_gate()
    again = site.spawn("resume", "last", "--failed", "--json").finish()
    assert (again.keys(), again["🚂"]["stdout"]) == ({"🚂", "held", "last"}, "日本\n")


def test_a_dag_that_is_scheduled_expands_defers_and_asks(dags):
    (red,) = dags.use_teams("red")
    body = """
        @task
        def pause(item, event):
            return item if event else defer(TimeDeltaTrigger(0.1))

        @task
        def approve(items):
            ask(" ".join(items))

        @task
        def fail(answer):
            raise ValueError(answer)

        fail(approve(pause.expand(item=["🚂", "日本"])))
    """
    dags.define("all", body, "schedule='@once', description='🚂'", red)
    dags.write("broken.py", "raise ValueError('🚂')")
    dags.serve("triggerer --team-name red")
    dags.wait_for_state("awaiting_input")
    assert [each["question"] for each in dags.listing("questions", "--team", "red")] == ["🚂 日本"]
    assert dags.site.shunter("dags", "answer", "last", "approve", "🚂").returncode == 0
    dags.wait_for_runs(1, "failed")
    assert dags.query("SELECT name FROM shunter_tasks WHERE state = 'failed'") == [("fail",)]
    assert "ValueError: 🚂" in dags.site.shunter("why", "last").stdout
    assert [(each["description"], each["last_run_state"]) for each in dags.listing("list")] == [("🚂", "failed")]
    assert dags.errors()["broken.py"].message == "ValueError: 🚂"
