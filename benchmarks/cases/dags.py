"""What Dags cost: a hop, a large Dag, many timers, many files, and nothing at all."""

import time
from datetime import datetime

from benchmarks.arena import arena, cpu_seconds, family, processes_started, pss_megabytes, wait_until_idle
from benchmarks.figures import ROUNDS, Figure
from tests.harness.dags import Dags

HOPS, TASKS, TIMERS, FILES = 50, 10_000, 10_000, 1000
SOURCE = """
from shunter.sdk import TimeDeltaTrigger, dag, defer, task

@task
def step(number):
    return number + 1

@task
def sleep(seconds):
    defer(TimeDeltaTrigger(seconds))

@dag({name!r}, schedule="@yearly")
def define():
    {body}

define()
"""


def _write(dags, name, body):
    (dags.folder / f"{name}.py").write_text(SOURCE.format(name=name, body=body))


def _wait(dags, condition):
    """It looks seldom, so as to take no time from what is measured."""
    deadline = time.monotonic() + 600
    while not dags.query(f"SELECT {condition}")[0][0]:
        assert time.monotonic() < deadline and not dags.query("SELECT 1 FROM shunter_runs WHERE state = 'failed'")
        time.sleep(0.25)


def _run(dags, name, count, figure):
    """Returns `figure`, a SQL expression over the run and its tasks."""
    with processes_started(count):
        run = dags.queue(name)
        _wait(dags, f"state = 'success' FROM shunter_runs WHERE id = {run}")
    return dags.query(f"SELECT {figure} FROM shunter_runs JOIN shunter_tasks ON run_id = id WHERE id = {run}")[0][0]


def _hops(dags):
    _write(dags, "hops", f"number = 0\n    for _ in range({HOPS}): number = step(number)")
    hops = [_run(dags, "hops", HOPS, "max(since) - min(since)") / (HOPS - 1) * 1000 for _ in range(2 * ROUNDS)]
    yield Figure("A hop between a Dag's Python tasks", "ms", hops, target=15)


def _large_dag(dags):
    _write(dags, "large", f"for number in range({TASKS}): step(number)")
    seconds = _run(dags, "large", TASKS, "ended_at - created_at")
    yield Figure(f"A Dag of {TASKS:,} Python tasks, from trigger to end", "tasks/s", [TASKS / seconds], target=350)


def _hold_timers(dags, triggerer):
    _write(dags, "timers", f"sleep.expand(seconds=[3600] * {TIMERS})")
    _write(dags, "probe", "sleep(0.5)")
    dags.queue("timers")
    _wait(dags, f"count(triggerer) = {TIMERS} FROM shunter_waits")
    wait_until_idle(triggerer)
    late = []
    for _ in range(ROUNDS):
        ended = _run(dags, "probe", 1, "since")
        ((event,),) = dags.query("SELECT event FROM shunter_waits ORDER BY run_id DESC LIMIT 1")
        late.append((ended - datetime.fromisoformat(event.decode().strip('"')).timestamp()) * 1000)
    yield Figure(f"From a timer's moment to its task's end, beside {TIMERS:,} more", "ms", late, target=1000)
    yield Figure(f"A triggerer with {TIMERS:,} timers", "MB", [pss_megabytes(family(triggerer))])


def _percent_of_a_core(*processes, seconds=10):
    for process in processes:
        wait_until_idle(process)
    families = list(map(family, processes))
    before = list(map(cpu_seconds, families))
    time.sleep(seconds)
    return [[(cpu_seconds(each) - used) / seconds * 100] for each, used in zip(families, before, strict=True)]


def _many_files(dags, processor, scheduler):
    for number in range(FILES):
        _write(dags, f"small_{number}", "step(step(0))")
    _wait(dags, f"count(*) = {FILES} FROM shunter_dags WHERE dag_id LIKE 'small%'")
    watching, idling = _percent_of_a_core(processor, scheduler)
    yield Figure(f"The Dag processor, with {FILES:,} unchanged files", "% of a core", watching, target=1)
    yield Figure(f"An idle scheduler, with {FILES:,} scheduled Dags", "% of a core", idling, target=1)


def measure_dags(site):
    with arena(site, "shunter") as running:
        dags = Dags(running.site)
        processor, scheduler, triggerer = dags.serve("triggerer")
        yield from _hops(dags)
        yield from _large_dag(dags)
        yield from _many_files(dags, processor, scheduler)
        yield from _hold_timers(dags, triggerer)
        holding, waiting = _percent_of_a_core(triggerer, scheduler, seconds=5)
        yield Figure("The same triggerer", "% of a core", holding)
        yield Figure("The scheduler meanwhile", "% of a core", waiting)
