"""Start a system's workers on a fresh Redis, time it, and check that its tasks really ran."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.figures import ROUNDS
from tests.harness import Process, Site, free_port

PYTHON = [sys.executable, "-m"]
_CELERY = [*PYTHON, "celery", "-A", "benchmarks.systems.on_celery", "worker", "--without-mingle", "--without-gossip"]
#: The commands that make up each system's workers, at the best settings that we found for two cores.
WORKERS = {
    "shunter": [[*PYTHON, "shunter", "worker", "-c", "8"]] * 2,
    "shunter one": [[*PYTHON, "shunter", "worker"]],
    "shunter none": [],
    "celery tuned": [[*_CELERY, "-c", "4", "--prefetch-multiplier", "4", "--without-heartbeat"]],
    # As Airflow sets it, with the events that Flower needs.
    "celery stock": [[*_CELERY, "-c", "16", "--prefetch-multiplier", "1", "-E"]],
    "celery none": [],
    "dramatiq": [[*PYTHON, "dramatiq", "benchmarks.systems.on_dramatiq", "-p", "2", "-t", "8"]],
    "huey": [[*PYTHON, "huey.bin.huey_consumer", "benchmarks.systems.on_huey.huey", "-w", "4", "-k", "process", "-q"]],
    "rq": [[*PYTHON, "rq.cli", "worker", "--quiet"]] * 4,
}


class Arena:
    def __init__(self, site, setup, delay):
        self.site, self.system = site, setup.split()[0]
        self.redis = site.redis()
        url = self.redis.url_at(self._delayed_port(delay)) if delay else self.redis.url
        site.use_celery(url)
        site.env |= {"BENCH_REDIS_URL": url, "RQ_REDIS_URL": url, "C_FORCE_ROOT": "1"}
        self.workers = [self._start(f"worker-{number}", argv) for number, argv in enumerate(WORKERS[setup])]
        for worker in self.workers:
            wait_until_idle(worker)

    def _start(self, name, argv):
        return self.site.keep(Process(name, argv, self.site.folder / name, env=self.site.env, cwd=self.site.folder))

    def _delayed_port(self, delay):
        port = free_port()
        self._start("delay", [*PYTHON, "benchmarks.delay", port, self.redis.port, delay]).wait_for("listening")
        return port

    def submitter(self, mode, count, **env):
        argv = [*PYTHON, "benchmarks.submitter", self.system, mode, str(count)]
        return json.loads(subprocess.run(argv, env=self.site.env | env, stdout=subprocess.PIPE, check=True).stdout)

    def rate(self, count, **env):
        with processes_started(count):
            return count / self.submitter("burst", count, **env)


@contextmanager
def arena(site, setup, delay=0):
    with closing(Site(site.folder / os.urandom(4).hex())) as own:
        yield Arena(own, setup, delay)


def in_turns(**contenders):
    """Each function's results, from calling them all in turn several times."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(ROUNDS)]
    return {name: list(results) for name, results in zip(contenders, zip(*rounds, strict=True), strict=True)}


@contextmanager
def processes_started(count):
    """The kernel's own count confirms it."""

    def so_far():
        return int(re.search(r"^processes (\d+)", Path("/proc/stat").read_text(), re.MULTILINE)[1])

    before = so_far()
    yield
    assert so_far() - before >= count, "fewer processes were started than tasks were reported"


def time_run(site, lines, *arguments, suffix="txt"):
    """Seconds for `shunter run` on a file of these lines, from its start to its exit."""
    path = site.folder / f"tasks.{suffix}"
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    with processes_started(len(lines)):
        began = time.perf_counter()
        run = site.spawn("run", *arguments, path, stdout=subprocess.DEVNULL)
        os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - began
    assert run.wait() == 0, run.stderr()
    assert f": {len(lines):,} succeeded in" in run.stderr(), run.stderr()
    return seconds


def family(process):
    return [psutil.Process(process.pid), *process.descendants()]


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def pss_megabytes(processes):
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def wait_until_idle(process):
    """It has started up when it stops using the processor."""
    used = -1
    while (now := cpu_seconds(family(process))) - used > 0.02 or now < 0.05:
        assert process.status == "running", process.logs()
        used = now
        time.sleep(0.5)
