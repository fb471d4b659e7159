"""The scheduler: schedules, fairness and crashes."""

import os
import subprocess
import time

from tests.harness import wait_until
from tests.harness.processes import is_alive, program


def test_after_downtime_it_runs_the_latest_time_or_catches_up(dags):
    def times(dag_id):
        found = f"SELECT scheduled_for FROM shunter_runs WHERE dag_id = '{dag_id}' ORDER BY id"
        return [moment for (moment,) in dags.query(found)]

    body = "@task\ndef stamp(logical_date): print(logical_date.isoformat())\nstamp()"
    dates = "start_date=datetime(2025, 3, 29), end_date=datetime(2025, 4, 1), timezone='Europe/Paris'"
    dags.define("every", body, f"schedule='30 2 * * *', catchup=True, max_active_runs=1, {dates}")
    dags.define("latest", body, "schedule='@yearly'")
    dags.start("dag-processor")
    dags.wait_for_dags("every", "latest")
    dags.query("UPDATE shunter_dags SET next_run = 1577836800 WHERE dag_id = 'latest'")  # Down since 2020.
    dags.start("scheduler")
    dags.wait_for_runs(4)
    assert [time.gmtime(moment)[:4] for moment in times("latest")] == [(time.gmtime().tm_year, 1, 1, 0)]
    runs = dags.query("SELECT id, created_at, ended_at FROM shunter_runs WHERE dag_id = 'every' ORDER BY id")
    printed = [dags.site.shunter("logs", run, "stamp").stdout.strip() for run, _, _ in runs]
    assert printed == ["2025-03-29T02:30:00+01:00", "2025-03-30T03:00:00+02:00", "2025-03-31T02:30:00+02:00"]
    assert runs[0][2] <= runs[1][1] and runs[1][2] <= runs[2][1]
    every, latest = dags.listing("list")
    assert every["next_run"] is None and latest["next_run"] > time.time()


def test_a_paused_dag_runs_only_when_triggered(dags):
    def scheduled():
        return dags.query("SELECT count(scheduled_for) FROM shunter_runs WHERE dag_id = 'paused'")[0][0]

    for name in ("paused", "witness"):
        dags.define(name, "note()", "schedule='@once'")
    dags.start("dag-processor")
    dags.wait_for_dags("paused", "witness")
    assert dags.site.shunter("dags", "pause", "paused").returncode == 0
    dags.start("scheduler")
    dags.queue("paused")
    dags.wait_for_runs(2)
    assert scheduled() == 0
    assert dags.site.shunter("dags", "unpause", "paused").returncode == 0
    dags.wait_for_runs(3)
    assert scheduled() == 1


def test_a_run_that_cannot_be_driven_fails_alone_and_one_that_waits_is_kept(dags):
    dags.define("serial", "note()", "max_active_runs=1")
    dags.start("dag-processor")
    runs = [dags.queue("serial") for _ in range(3)]
    dags.query(f"UPDATE shunter_runs SET team = 'gone' WHERE id = {runs[0]}")
    dags.query("UPDATE shunter_runs SET lease_until = 0")
    dags.start("scheduler")
    dags.wait_for_runs(2)
    ((reason,),) = dags.query("SELECT reason FROM shunter_tasks WHERE state = 'failed'")
    assert "multi_team" in reason


def test_a_small_dag_does_not_wait_for_a_large_one(dags, ledger):
    dags.define("large", "note.expand(item=range(5000))")
    dags.define("small", "@task\ndef step(): pass\nstep() >> step()")
    dags.site.set("core", parallelism=4)
    dags.serve()
    dags.queue("large")
    ledger.wait_for_starts(1)
    dags.queue("small")
    dags.wait_for_runs(1)
    assert ledger.starts.total() < 1000


def test_it_runs_with_the_bundles_unreadable(dags, broker):
    """The worker has a copy in its own home."""
    dags.define("sealed", "note() >> note()")
    (processor,) = dags.start("dag-processor")
    dags.wait_for_dags("sealed")
    processor.kill()
    (home := dags.site.folder / "elsewhere").mkdir()
    dags.define("sealed", "note() >> note()", folder=home / "dags")
    dags.site.worker(env={"AIRFLOW_HOME": str(home)})
    dags.folder.chmod(0)
    # Root would read it all the same.
    wrapper = [program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    try:
        assert subprocess.run([*wrapper, "ls", dags.folder], capture_output=True).returncode != 0
        dags.start("scheduler", wrapper=wrapper)
        assert len(dags.run("sealed")) == 2
    finally:
        dags.folder.chmod(0o700)


def test_after_a_crash_it_adopts_what_runs(dags, either_executor, ledger):
    dags.define("chain", "note() >> hold() >> note()")
    _, scheduler = dags.serve()
    run = dags.trigger("chain")
    held = ledger.wait_for_starts(2)[1]
    scheduler.kill()
    local = either_executor == "LocalExecutor"
    wait_until(lambda: is_alive(held.pid) != local, "a local task to die with its scheduler")
    assert "To carry on: shunter scheduler" in dags.site.shunter("why", "last").stdout
    dags.start("scheduler")
    ledger.wait_for_starts(2 + local)
    ledger.open_gate()
    assert [row["attempts"] for row in run.finish().values()] == [1, 1, 1]
    assert ledger.starts == {"note": 1, "hold": 1 + local, "note__1": 1}
    assert set(ledger.ends.values()) == {1}
