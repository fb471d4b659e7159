"""The commands of any run, on a Dag's."""

import json

import pytest

from tests.harness import wait_until
from tests.harness.processes import is_alive


def test_status_why_logs_cancel_and_resume(dags, celery_worker, ledger):
    dags.define(
        "busy",
        """
        @task
        def speak():
            print("hello")

        @task
        def wait():
            defer(FileTrigger("gate", 0.1))

        speak() >> [hold.expand(item=[1]), wait()] >> note()
        """,
    )
    shunter = dags.site.shunter
    *_, triggerer = dags.serve("triggerer")
    run = dags.trigger("busy")
    (held,) = ledger.wait_for_starts(1)
    dags.wait_for_state("deferred")
    dags.wait_for_state("running")
    found = json.loads(shunter("status", "--json").stdout)
    assert found["runs"][0]["tasks"] == {"success": 1, "running": 1, "deferred": 1, "waiting": 2}
    assert [each["kind"] for each in found["components"]] == ["dag-processor", "scheduler", "triggerer"]
    said = shunter("why", "last").stdout
    assert "task hold[0] has been running on worker@test" in said and f"process {triggerer.pid} " in said
    assert shunter("logs", "last", "speak").stdout == "hello\n"
    assert "is being driven by" in shunter("resume", "last").stderr

    assert shunter("cancel", "last").returncode == 0
    assert {row["state"] for name, row in run.finish(1).items() if name != "speak"} == {"cancelled"}
    wait_until(lambda: not is_alive(held.pid), "the task to end")
    ledger.open_gate()
    again = dags.site.spawn("resume", "last", "--failed", "--json").finish()
    assert again.keys() == {"hold[0]", "hold", "wait", "note"}
    assert "1 (success)" in shunter("dags", "list").stdout


def test_with_no_scheduler_a_run_waits_and_can_be_cancelled(dags, ledger):
    dags.define("idle", "note()")
    dags.start("dag-processor")
    dags.wait_for_dags("idle")
    done = dags.site.shunter("dags", "trigger", "idle")
    assert done.stdout == "1\n" and "no scheduler is running" in done.stderr
    assert "no scheduler is running" in dags.site.shunter("why", "last").stdout
    assert dags.site.shunter("cancel", "last").returncode == 0
    dags.start("scheduler")
    dags.run("idle")
    assert dags.query("SELECT state FROM shunter_runs ORDER BY id") == [("cancelled",), ("success",)]
    assert ledger.starts.total() == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trigger nothing", "there is no Dag 'nothing'"),
        ("trigger nothing --conf [1]", "expected a JSON object"),
        ("pause nothing", "there is no Dag 'nothing'"),
    ],
)
def test_bad_usage(site, arguments, cause):
    done = site.shunter("dags", *arguments.split())
    assert done.returncode == 2 and cause in done.stderr


def test_a_plain_run_imports_nothing_of_dags(site):
    imports = site.shunter("run", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "shunter.scheduler.loop" in imports
    for name in ("dag_step", "sdk.authoring", "shunter.bundles", "pluggy", "cronsim"):
        assert name not in imports
