"""Time one system from a process of its own: `python -m benchmarks.submitter SYSTEM MODE COUNT` prints JSON."""

import json
import sys
from importlib import import_module
from time import perf_counter


def burst(system, count):
    """Seconds from the first submit to the last result."""
    assert system.wait(system.submit()) == 0
    began = perf_counter()
    results = [system.wait(handle) for handle in [system.submit() for _ in range(count)]]
    assert results == [0] * count
    return perf_counter() - began


def round_trips(system, count):
    """Seconds for each task, one at a time."""
    burst(system, 50)
    times = []
    for _ in range(count):
        began = perf_counter()
        assert system.wait(system.submit()) == 0
        times.append(perf_counter() - began)
    return times


def publish(system, count):
    began = perf_counter()
    system.publish(count)
    return perf_counter() - began


if __name__ == "__main__":
    name, mode, count = sys.argv[1:]
    modes = {each.__name__: each for each in (burst, round_trips, publish)}
    print(json.dumps(modes[mode](import_module(f"benchmarks.systems.on_{name}"), int(count))))
