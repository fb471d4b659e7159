"""Deferred tasks and the triggerer."""

from datetime import datetime

import pytest

from tests.harness import wait_until
from tests.harness.processes import is_alive

AT_THE_GATE = """
    @task
    def wait(item=None):
        defer(FileTrigger("gate", poke_interval=0.1))
"""


def holders(dags):
    return dict(dags.query("SELECT run_id, triggerer FROM shunter_waits"))


def test_a_task_frees_its_slot_and_resumes_with_the_event(dags, ledger):
    dags.write(
        "waits.py",
        """
        class Doubles(BaseTrigger):
            def __init__(self, number):
                self.number = number

            async def run(self):
                yield TriggerEvent(2 * self.number)

        @task
        def twice(event, seen=()):
            if len(seen) == 2:
                return [*seen, event]
            defer(Doubles(event or 1), kwargs={"seen": [*seen, event]})

        @task
        def file():
            defer(FileTrigger("ga*"))

        @task
        def opens():
            Path("gate").touch()

        @task
        def never():
            defer(TimeDeltaTrigger("1h"), timeout=0.1)

        with DAG("waits"):
            file(), never(), twice() >> opens()
        """,
    )
    dags.site.set("core", parallelism=1)
    dags.serve("triggerer")
    results = dags.run("waits", status=1)
    assert (results["twice"]["result"], results["file"]["result"]) == ([None, 2, 4], str(ledger.gate))
    assert results["never"]["reason"] == "timed out after waiting 0.1 s for its trigger"


def test_200_triggers_that_fire_at_once_all_succeed_on_the_first_try(dags, celery_worker, ledger):
    dags.define(
        "crowd",
        "@task\ndef wait(item, event): return item if event else defer(FileTrigger('gate', 0.5))\n"
        "wait.expand(item=range(200))",
    )
    dags.serve("triggerer")
    run = dags.trigger("crowd")
    dags.wait_for_state("deferred", 200)
    ledger.open_gate()
    results = run.finish()
    assert [results[f"wait[{n}]"]["result"] for n in range(200)] == list(range(200))
    endings = "SELECT state, count(*) FROM shunter_attempts WHERE seq > 1 GROUP BY state"
    assert dict(dags.query(endings)) == {"deferred": 200, "success": 200}


def test_timers_fire_once_and_on_time_beside_bad_triggers(dags):
    dags.write(
        "mixed.py",
        """
        class Blocks(BaseTrigger):
            async def run(self):
                time.sleep(600)
                yield

        class Raises(BaseTrigger):
            async def run(self):
                raise OSError(os.fsdecode(b"\\xff"))
                yield

        class Exits(BaseTrigger):
            async def run(self):
                yield os._exit(3)

        class Good(BaseTrigger):
            async def run(self):
                import asyncio
                await asyncio.sleep(0.2)
                yield TriggerEvent("fine")

        @task
        def timer(item):
            defer(TimeDeltaTrigger(1))

        @task
        def own(name):
            defer(globals()[name]())

        with DAG("mixed"):
            for name in ("Blocks", "Raises", "Good"):
                own.override(task_id=name)(name)
            timer.expand(item=range(100))

        with DAG("exits"):
            own("Exits")
            task(lambda: defer(NamedTrigger("hangs.Trigger")), task_id="hangs")()
        """,
    )
    (dags.folder / "hangs.py").write_text("import time; time.sleep(600)")
    dags.site.set("core", parallelism=4)
    *_, triggerer = dags.serve("triggerer")
    run = dags.queue("mixed")
    dags.wait_for_state("success", 102)
    ended = dict(dags.query("SELECT seq, since FROM shunter_tasks WHERE name LIKE 'timer[%'"))
    timers = dags.query(f"SELECT seq, event FROM shunter_waits WHERE seq >= {min(ended)}")
    assert sorted(seq for seq, _ in timers) == sorted(ended) and len(ended) == 100
    assert all(ended[seq] >= datetime.fromisoformat(event.decode().strip('"')).timestamp() for seq, event in timers)
    # They have not waited for it.
    assert dags.query("SELECT name FROM shunter_tasks WHERE state = 'deferred'") == [("Blocks",)]
    triggerer.wait_for(f"the trigger Blocks of task Blocks in run {run} blocks the event loop")
    triggerer.wait_for(f"the trigger Raises of task Raises in run {run} raised OSError")

    triggerer.kill()
    dags.start("triggerer", env={"AIRFLOW__TRIGGERER__BLOCK_TIMEOUT": "1"})
    assert "each time its process exited with code 3" in dags.run("exits", status=1)["own"]["reason"]
    dags.wait_for_runs(2, "failed")
    reasons = dict(dags.query("SELECT name, reason FROM shunter_tasks WHERE state = 'failed'"))
    assert reasons["hangs"] == "its trigger Trigger took more than 1 s to import"
    assert reasons["Blocks"] == "its trigger Blocks blocked for 1 s without an await"
    assert reasons["Raises"].endswith("OSError: \\udcff (mixed.py, line 9)")


def test_dag_files_share_a_process_until_one_is_edited(dags, ledger):
    def start(name, word):
        body = f"""
            class Says(BaseTrigger):
                async def run(self):
                    print("began", flush=True)
                    async for _ in FileTrigger("gate", 0.1).run():
                        yield {word!r}

            task(lambda: defer(Says()), task_id="say")()
        """
        parses = processor.stderr().count("parsed")
        dags.define(name, body)
        wait_until(lambda: processor.stderr().count("parsed") > parses, "the file to be parsed")
        run = dags.queue(name)
        wait_until(lambda: triggerer.stdout().count("began") == run, "its trigger to begin")
        return len(triggerer.descendants())

    processor, _, triggerer = dags.serve("triggerer")
    assert [start("one", "old"), start("two", "other"), start("one", "new")] == [1, 1, 2]
    ledger.open_gate()
    dags.wait_for_runs(3)
    assert dags.query("SELECT event FROM shunter_waits ORDER BY run_id") == [(b'"old"',), (b'"other"',), (b'"new"',)]


def test_the_triggers_of_a_dead_triggerer_move_to_another(dags, ledger):
    dags.define("moves", AT_THE_GATE + "    wait()")
    *_, first = dags.serve("triggerer")
    run = dags.trigger("moves")
    wait_until(lambda: holders(dags).get(1) and first.descendants(), "the trigger to be taken")
    (second,), hosts = dags.start("triggerer"), first.descendants()
    assert f"process {first.pid} " in dags.site.shunter("why", "last", "wait").stdout
    first.kill()
    wait_until(lambda: not any(is_alive(host.pid) for host in hosts), "its triggers to end with it")
    wait_until(second.descendants, "the trigger to move")
    ledger.open_gate()
    assert run.finish()["wait"]["result"] == str(ledger.gate)


def test_a_triggerer_takes_only_its_team_and_queues(dags, ledger):
    def taken(command, runs):
        dags.start(command)
        wait_until(lambda: sum(map(bool, holders(dags).values())) >= len(runs), f"{command} to take some")
        assert {run for run, holder in holders(dags).items() if holder} == runs

    (red,) = dags.use_teams("red")
    dags.site.set("core", executor="LocalExecutor")
    places = {"red_gpu": (red, "gpu"), "red_cpu": (red, "cpu"), "plain_gpu": (None, "gpu")}
    for name, (folder, queue) in places.items():
        dags.define(name, AT_THE_GATE + f"    wait.override(queue={queue!r})()", folder=folder)
    dags.serve()
    red_gpu, red_cpu, plain_gpu = map(dags.queue, places)
    dags.wait_for_state("deferred", 3)
    taken("triggerer --team-name red --queues gpu,other", {red_gpu})
    taken("triggerer", {red_gpu, plain_gpu})
    said = dags.site.shunter("why", red_cpu).stdout
    assert "no triggerer serves the team 'red' on the queue 'cpu'" in " ".join(said.split())
    taken("triggerer --team-name red", {red_gpu, red_cpu, plain_gpu})
    ledger.open_gate()
    dags.wait_for_runs(3)


@pytest.mark.parametrize(("multi_team", "cause"), [(False, "multi_team"), (True, "shunter teams create")])
def test_a_team_must_exist_and_teams_be_on(site, multi_team, cause):
    site.set("core", multi_team=multi_team)
    done = site.shunter("triggerer", "--team-name", "red")
    assert done.returncode == 2 and cause in done.stderr
