"""Several schedulers on one database server."""

import json
import time

import pytest

from shunter.scheduler.ownership import LEASE_SECONDS
from tests.harness import wait_until
from tests.harness.processes import is_alive

on_postgresql = pytest.mark.parametrize("url", ["postgresql"], indirect=True)


def owner_first(dags, schedulers):
    ((owner,),) = dags.query("SELECT owner FROM shunter_runs")
    return sorted(schedulers, key=lambda each: each.pid != json.loads(owner)["pid"])


@pytest.mark.parametrize("url", ["postgresql", "mariadb"], indirect=True)
def test_no_run_or_task_starts_twice(dags, ledger):
    schedule = "schedule='@daily', catchup=True, start_date=datetime(2025, 1, 1), end_date=datetime(2025, 1, 20)"
    schedulers = dags.start("scheduler", "scheduler")
    for name in ("one", "two"):
        dags.define(name, f"note.override(task_id={name!r})() >> note()", f"{schedule}, max_active_runs=3")
    dags.start("dag-processor", "dag-processor")
    dags.wait_for_runs(40)
    made = dags.query("SELECT dag_id, scheduled_for FROM shunter_runs")
    assert len(made) == len(set(made)) == 40
    assert ledger.starts == {"one": 20, "two": 20, "note": 40}
    assert sum(each.stderr().count("has started") for each in schedulers) == 40
    assert not any("WARNING" in each.stderr() for each in schedulers)


@on_postgresql
def test_one_takes_over_from_the_other(dags, either_executor, ledger):
    dags.define("chain", "note() >> hold() >> note()")
    _, *schedulers = dags.serve("scheduler")
    run = dags.trigger("chain")
    held = ledger.wait_for_starts(2)[1]
    owner, other = owner_first(dags, schedulers)
    owner.kill()
    other.wait_for("Its runs are taken over")
    orphaned = either_executor == "LocalExecutor"
    ledger.wait_for_starts(2 + orphaned)
    wait_until(lambda: is_alive(held.pid) != orphaned, "an orphan to have died")
    ledger.open_gate()
    run.finish()
    assert ledger.starts == {"note": 1, "hold": 1 + orphaned, "note__1": 1}
    assert set(ledger.ends.values()) == {1}


@on_postgresql
def test_one_that_was_frozen_past_its_lease_gives_way(dags, celery_worker, ledger):
    dags.define("chain", "hold() >> note()")
    _, *schedulers = dags.serve("scheduler")
    run = dags.trigger("chain")
    dags.wait_for_state("running")
    owner, other = owner_first(dags, schedulers)
    owner.freeze()
    dags.query("UPDATE shunter_runs SET lease_until = 0")
    wait_until(lambda: dags.query("SELECT fence FROM shunter_runs") == [(2,)], "the takeover")
    owner.thaw()
    owner.wait_for("taken over by another process")
    ledger.open_gate()
    run.finish()
    other.wait_for("has ended: success")
    assert ledger.starts == {"hold": 1, "note": 1}


@on_postgresql
def test_after_a_gap_for_all_an_owner_gets_time_to_renew(dags, ledger):
    dags.define("held", "hold()")
    dags.define("witness", "note()")
    _, *schedulers = dags.serve("scheduler")
    dags.wait_for_dags("witness")
    dags.queue("held")
    dags.wait_for_state("running")
    owner, other = owner_first(dags, schedulers)
    for each in schedulers:
        each.freeze()
    time.sleep(LEASE_SECONDS / 3)
    dags.query("UPDATE shunter_runs SET lease_until = 0")
    dags.queue("witness")
    other.thaw()
    dags.wait_for_runs(1)
    owner.thaw()
    ledger.open_gate()
    dags.wait_for_runs(2)
    assert ledger.starts == {"hold": 1, "note": 1}


@on_postgresql
def test_every_component_outlasts_the_database(dags, postgresql, ledger):
    dags.define("chain", "@task\ndef wait(): defer(FileTrigger('gate', 0.1))\n[hold(), wait()] >> note()")
    _, scheduler, triggerer = dags.serve("triggerer")
    dags.queue("chain")
    dags.wait_for_state("deferred")
    ledger.wait_for_starts(1)
    postgresql.stop()
    try:
        ledger.open_gate()
        ledger.wait_for_ends(1)
        for each in (scheduler, triggerer):
            each.wait_for("cannot use the metadata database")
        dags.define("new", "note()")
    finally:
        postgresql.start()
        postgresql.wait_until_ready()
    dags.wait_for_runs(1)
    dags.wait_for_dags("new")
    assert ledger.starts == {"hold": 1, "note": 1}
