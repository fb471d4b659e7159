"""Memory and processor time, at rest and at scale."""

import os
import time

import psutil

from benchmarks.arena import arena, cpu_seconds, family, in_turns, processes_started, pss_megabytes
from benchmarks.figures import Figure
from tests.harness import wait_until


def measure_idle_memory(site):
    def memory(setup):
        with arena(site, setup) as running:
            running.rate(200)
            return pss_megabytes(family(running.workers[0]))

    sizes = in_turns(ours=lambda: memory("shunter one"), celery=lambda: memory("celery stock"))
    yield Figure("Worker PSS, idle at 16 slots", "MB", sizes["ours"], "prefork Celery", sizes["celery"], 5)


def measure_sleepers(site, count=2000):
    site.use_celery(site.redis().url)
    worker = site.worker("-c", count)
    ours = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children()]
    site.start_run([{"command": ["/bin/sleep", "600"]}] * count)
    wait_until(lambda: len(ours[1].children()) == count, "every task to start", 120)
    time.sleep(2)
    before = cpu_seconds(ours)
    time.sleep(10)
    yield Figure("2,000 sleeping tasks: the worker's CPU", "% of a core", [(cpu_seconds(ours) - before) * 10], target=2)
    yield Figure("2,000 sleeping tasks: the worker's PSS", "MB", [pss_megabytes(ours)], target=150)


def _run_file(site, count):
    """Milliseconds a task, the submitter's peak megabytes, and seconds until the first task started."""
    with arena(site, "shunter") as running, processes_started(count):
        path, first = running.site.folder / "tasks.txt", running.site.folder / "first"
        path.write_text(f"touch {first}\n" + "/bin/true\n" * (count - 1))
        began = time.time()
        run = running.site.spawn("run", path)
        _, status, usage = os.wait4(run.pid, 0)
        seconds = time.time() - began
        assert status == 0, run.stderr()
        assert f": {count:,} succeeded in" in run.stderr()
        return seconds / count * 1000, usage.ru_maxrss / 1e3, first.stat().st_mtime - began


def measure_million(site):
    small, _, _ = _run_file(site, 100_000)
    large, memory, first_start = _run_file(site, 1_000_000)
    yield Figure("1,000,000 lines: time for each task", "ms", [large], "100,000 lines", [small], 0.83)
    yield Figure("1,000,000 lines: the submitter's peak memory", "MB", [memory], target=500)
    yield Figure("1,000,000 lines: until the first task starts", "s", [first_start], target=15)


def measure_redis(site, workers=10, count=2000, seconds=20):
    """What sizing needs, beside the cost of a task in a burst."""
    with arena(site, "shunter one") as running:
        redis = family(running.redis)
        before = cpu_seconds(redis)
        running.submitter("round_trips", count)
        yield Figure("Redis CPU for each task that comes alone", "µs", [(cpu_seconds(redis) - before) / count * 1e6])
        for _ in range(workers - 1):
            running.site.worker()
        before = cpu_seconds(redis)
        time.sleep(seconds)
        share = (cpu_seconds(redis) - before) / seconds * 100
        yield Figure(f"Redis CPU with {workers} idle workers", "% of a core", [share])
