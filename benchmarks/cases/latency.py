"""How long one thing takes."""

import time
from statistics import median, quantiles

from benchmarks.arena import arena, in_turns, time_run
from benchmarks.figures import ROUNDS, Figure
from shunter.executor import CeleryExecutor
from shunter.sdk import Attempt, Task
from tests.harness import wait_until


def measure_round_trip(site):
    def percentiles(setup):
        with arena(site, setup) as running:
            return [seconds * 1000 for seconds in quantiles(running.submitter("round_trips", 1000), n=100)]

    times = in_turns(ours=lambda: percentiles("shunter one"), celery=lambda: percentiles("celery stock"))
    for percent in (50, 99):
        ours, theirs = ([each[percent - 1] for each in times[name]] for name in ("ours", "celery"))
        yield Figure(f"Round trip on an idle worker, p{percent}", "ms", ours, "stock Celery", theirs, 2)


def measure_chain(site, length=200):
    chain = [{"command": ["/bin/true"], "after": [line] if line else []} for line in range(length)]
    with arena(site, "shunter one") as running:

        def hop():
            time_run(running.site, chain, suffix="jsonl")
            last_run = "FROM shunter_attempts WHERE run_id = (SELECT max(id) FROM shunter_runs)"
            [(seconds,)] = running.site.query(f"SELECT max(ended_at) - min(ended_at) {last_run}")
            return seconds / (length - 1) * 1000

        yield Figure("One hop of a 200-task chain", "ms", [hop() for _ in range(ROUNDS)], target=5)


def measure_tick(site, count=100_000):
    redis = site.redis()
    site.use_celery(redis.url)
    with CeleryExecutor(site.settings()) as executor:
        executor.submit([Attempt(f"a{number}", Task(["/bin/true"])) for number in range(count)])
        wait_until(lambda: redis.waiting() == count, "the tasks to be published", 120)

        def tick():
            """With what the executor's own thread does meanwhile, at ten ticks a second."""
            began = time.process_time()
            for _ in range(20):
                assert not executor.outcomes().ended
                time.sleep(0.1)
            return (time.process_time() - began) / 20 * 1000

        yield Figure("CPU for an executor tick, 100,000 outstanding", "ms", [tick() for _ in range(ROUNDS)], target=1)


def measure_start_up(site):
    def milliseconds(*arguments):
        def once():
            began = time.perf_counter()
            assert site.shunter(*arguments).returncode == 0
            return (time.perf_counter() - began) * 1000

        return [median(once() for _ in range(3)) for _ in range(ROUNDS)]

    yield Figure("`shunter --help`", "ms", milliseconds("--help"), target=150)
    yield Figure("`shunter run -- true`, LocalExecutor", "ms", milliseconds("run", "--", "true"), target=700)
    site.use_celery(site.redis().url)
    site.worker()
    yield Figure("`shunter run -- true`, CeleryExecutor", "ms", milliseconds("run", "--", "true"), target=700)
