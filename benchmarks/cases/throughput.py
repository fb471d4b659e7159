"""Tasks a second, from the first submit to the last result, with the workers already up."""

import subprocess
import sys
import time

from benchmarks.arena import arena, cpu_seconds, family, in_turns, processes_started, time_run
from benchmarks.figures import Figure
from tests.harness.processes import program

TASKS = 20_000
RATE = "tasks/s"


def _rate(site, setup, count, delay=0, **env):
    def measure():
        with arena(site, setup, delay) as running:
            return running.rate(count, **env)

    return measure


def _bare_spawn(site):
    loop = f"from benchmarks.systems import run_true\nfor _ in range({TASKS // 4}): run_true()"
    began = time.perf_counter()
    loops = [subprocess.Popen([sys.executable, "-c", loop], env=site.env) for _ in range(4)]
    assert [each.wait() for each in loops] == [0] * 4
    return TASKS / (time.perf_counter() - began)


def measure_true(site):
    redis_costs = []

    def command_line():
        with arena(site, "shunter") as running:
            before = cpu_seconds(family(running.redis))
            seconds = time_run(running.site, ["/bin/true"] * TASKS)
            redis_costs.append((cpu_seconds(family(running.redis)) - before) / TASKS * 1e6)
            return TASKS / seconds

    rates = in_turns(
        api=_rate(site, "shunter", TASKS),
        dramatiq=_rate(site, "dramatiq", TASKS),
        run=command_line,
        celery=_rate(site, "celery tuned", TASKS // 2),
        huey=_rate(site, "huey", TASKS),
        limit=lambda: _bare_spawn(site),
    )
    peers = [
        ("dramatiq", "Dramatiq", 2),
        ("celery", "tuned Celery", 3),
        ("huey", "Huey", 1),
        ("limit", "bare posix_spawn", None),
    ]
    for ours, interface in (("api", "Python API"), ("run", "`shunter run`")):
        for key, peer, target in peers:
            yield Figure(f"`/bin/true`, {interface}", RATE, rates[ours], peer, rates[key], target)
    yield Figure("Redis CPU for each task of a burst", "µs", redis_costs)


def measure_python(site):
    rates = in_turns(ours=_rate(site, "shunter", 5000, BENCH_CALL="1"), rq=_rate(site, "rq", 1000))
    yield Figure("Python no-op in a fresh process", RATE, rates["ours"], "RQ", rates["rq"], 5)


def measure_delay(site):
    rates = in_turns(ours=_rate(site, "shunter", 8000, 0.002), celery=_rate(site, "celery stock", 1000, 0.002))
    yield Figure("2 ms of delay to Redis, 16 slots", RATE, rates["ours"], "stock Celery", rates["celery"], 5)


def measure_local(site):
    def parallel(count=2000):
        began = time.perf_counter()
        with processes_started(count):
            subprocess.run([program("parallel"), "--will-cite", "-j16"], input=b"/bin/true\n" * count, check=True)
        return count / (time.perf_counter() - began)

    site.set("core", parallelism=16)
    rates = in_turns(ours=lambda: 10_000 / time_run(site, ["/bin/true"] * 10_000), parallel=parallel)
    yield Figure("LocalExecutor, `shunter run`", RATE, rates["ours"], "GNU parallel", rates["parallel"], 3)


def measure_publish(site, count=100_000):
    def publish(setup):
        with arena(site, setup) as running:
            seconds = running.submitter("publish", count)
            assert running.redis.waiting("unserved") == count
            return count / seconds

    rates = in_turns(ours=lambda: publish("shunter none"), celery=lambda: publish("celery none"))
    yield Figure("Publishing 100,000 tasks", RATE, rates["ours"], "Celery's `send_task`", rates["celery"], 10)
