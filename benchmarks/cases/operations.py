"""How soon the operators' commands answer."""

import time

from benchmarks.arena import arena
from benchmarks.figures import ROUNDS, Figure
from tests.harness import wait_until


def _milliseconds(site, command, expected):
    def once():
        began = time.perf_counter()
        done = site.shunter(*command.split())
        assert (done.returncode, expected in done.stdout) == (0, True), done
        return (time.perf_counter() - began) * 1000

    return [once() for _ in range(2 * ROUNDS)]


def measure_health(site):
    with arena(site, "shunter one") as running:
        yield Figure("`shunter health`", "ms", _milliseconds(running.site, "health", ": ok"), target=200)


def _look_at_backlog(site, count):
    site.worker("-c", 1)
    path = site.folder / "tasks.txt"
    path.write_text(f"{site.ledger.held()}\n" + "/bin/true\n" * count)
    site.spawn("run", path)
    site.ledger.wait_for_starts(1, timeout=600)
    wait_until(lambda: "has been running" in site.shunter("why", "last", 1).stdout, "the start to be recorded")
    for name, command, expected in (
        ("`shunter status`", "status", f" {count:,} "),
        ("`shunter why` of a run", "why last", f"and {count - 1:,} more like it"),
        ("`shunter why` of the last in line", f"why last {count + 1}", f"{count - 1:,} ahead of it"),
    ):
        yield Figure(f"{name}, {count:,} tasks waiting", "ms", _milliseconds(site, command, expected), target=1000)


def measure_status(site):
    for count in (1000, 1_000_000):
        with arena(site, "shunter none") as running:
            yield from _look_at_backlog(running.site, count)
