"""Shapes of work that nothing was tuned for, through `shunter run`, start-up included."""

import random

from benchmarks.arena import arena, time_run
from benchmarks.figures import ROUNDS, Figure

TRUE = {"command": ["/bin/true"]}


def _seconds(site, tasks):
    return [time_run(site, tasks, suffix="jsonl") for _ in range(ROUNDS)]


def _rate(site, measure, tasks):
    return Figure(measure, "tasks/s", [len(tasks) / seconds for seconds in _seconds(site, tasks)])


def measure_untuned(site):
    with arena(site, "shunter") as running:
        lengths = random.Random(1).choices([0.001, 0.01, 0.1, 1], weights=[60, 25, 14, 1], k=3000)
        seconds = _seconds(running.site, [{"command": ["/bin/sleep", str(length)]} for length in lengths])
        yield Figure("Mixed durations of 1 ms to 1 s", "s", seconds, "16 slots never idle", [sum(lengths) / 16])
        yield _rate(running.site, "64 KiB payloads", [{**TRUE, "env": {"PAYLOAD": "x" * 65536}}] * 2000)
        output = [{"command": ["head", "-c", "10000000", "/dev/zero"]}] * 20
        yield Figure("10 MB of output from each task", "MB/s", [200 / each for each in _seconds(running.site, output)])
        yield _rate(
            running.site, "10,000 tasks that one waits for", [*[TRUE] * 10_000, {**TRUE, "after": [*range(1, 10_001)]}]
        )
    with arena(site, "shunter none") as running:
        queues = [f"q{number}" for number in range(100)]
        for _ in range(2):
            running.site.worker("-c", 8, "-q", ",".join(queues))
        yield _rate(running.site, "100 queues", [{**TRUE, "queue": queue} for queue in queues] * 100)
