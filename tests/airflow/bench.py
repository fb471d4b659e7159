"""Shunter beside the stock provider, in one Airflow. Needs root: Airflow hides its processes' memory from others."""

import json
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

import psutil
from celery import Celery

from benchmarks.figures import HEADER, Figure
from tests.airflow.messages import waiting_message
from tests.airflow.stack import STOCK, STOCK_EXECUTOR, Stack, bundle, setting, wait_until
from tests.harness.postgres import PostgresServer

SLOTS = 16
ROOT = Path(__file__).parents[2]


@dataclass
class Usage:
    busy_memory: float
    idle_memory: float
    cpu_per_task: float
    tasks_per_second: float
    longest_hold: float


def over_tree(worker, measure):
    total = 0
    for process in [psutil.Process(worker.pid), *worker.descendants()]:
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total


def memory(worker):
    return over_tree(worker, lambda process: process.memory_full_info().pss) / 2**20


def cpu(worker):
    """With that of the processes that have ended."""
    return over_tree(worker, lambda process: sum(process.cpu_times()[:4]))


def holds(run, backend):
    """For each task, the seconds from the end that Airflow recorded to the worker's result record."""
    query = "SELECT external_executor_id, end_date FROM task_instance WHERE run_id = %s"
    recorded = {}

    def all_recorded():
        # While the run goes on, as a record in Redis does not long outlive its reading.
        tasks = run.stack.sql(query, run.name)
        for attempt, ended in tasks:
            if ended and attempt not in recorded and (result := app.AsyncResult(attempt)).ready():
                recorded[attempt] = (result.date_done.replace(tzinfo=UTC) - ended).total_seconds()
        return len(recorded) == len(tasks)

    with Celery(broker=run.stack.broker.url, backend=backend, set_as_current=False) as app:
        wait_until(all_recorded, "every result record", timeout=900, pause=1)
    return list(recorded.values())


def use_worker(stack, stock, backend):
    env = setting("celery", result_backend=backend)
    stack.scheduler(stock, env)
    worker = (stack.stock_worker if stock else stack.worker)("-c", SLOTS, env=env, logs=True)
    # This also warms each of the stock pool's processes.
    held = stack.trigger("sixteen_held")
    held.started(SLOTS)
    busy_memory = memory(worker)
    held.open_gate()
    holds(held, backend)

    before = cpu(worker)
    run = stack.trigger("no_ops")
    seconds_held = holds(run, backend)
    count, spent = len(seconds_held), cpu(worker) - before
    assert set(run.finish().values()) == {("success", 1)}
    [[span]] = stack.sql("SELECT max(end_date) - min(queued_dttm) FROM task_instance WHERE run_id = %s", run.name)
    usage = Usage(busy_memory, memory(worker), spent / count * 1000, count / span.total_seconds(), max(seconds_held))
    stack.end(worker)
    print(f"{worker.name}, {backend.partition(':')[0]}: {usage}", file=sys.stderr)
    return usage


def measure_workers(stack):
    backends = {"SQL": f"db+{stack.database}", "Redis": stack.broker.url}
    stock, ours = {}, {}
    for name, url in backends.items():
        stock[name], ours[name] = use_worker(stack, True, url), use_worker(stack, False, url)
    for name in backends:
        for measure, unit, field, target in (
            (f"Worker PSS with {SLOTS} tasks running", "MiB", "busy_memory", 2),
            ("Worker PSS, idle after work", "MiB", "idle_memory", 4),
            ("Worker CPU per task", "ms", "cpu_per_task", 1),
            ("Longest that a slot is held after its task", "s", "longest_hold", None),
            ("No-op tasks through the whole stack", "tasks/s", "tasks_per_second", None),
        ):
            best = (max if unit.endswith("/s") else min)(getattr(each, field) for each in stock.values())
            yield Figure(
                f"{measure}, {name} results", unit, [getattr(ours[name], field)], "stock at best", [best], target
            )
    # A slot that is left held is freed only by the next heartbeat, 5 s on.
    yield Figure("No slot stays held", "s", [max(each.longest_hold for each in ours.values())], target=2.5)


def measure_publishing(stack):
    def publish(env):
        path = stack.folder / "published.json"
        stack.call([sys.executable, "-m", "tests.airflow.publish", path], env, cwd=ROOT)
        return map(list, zip(*json.loads(path.read_text()), strict=True))

    (held, arrived), (stock_held, stock_arrived) = publish({}), publish(STOCK | STOCK_EXECUTOR)
    yield Figure("Publishing 1,000 workloads holds the scheduler", "ms", held, "stock", stock_held, 10)
    yield Figure("All 1,000 are on the broker", "ms", arrived, "stock", stock_arrived)


def measure_recovery(stack):
    """With default timeouts. The stock executor takes minutes over each, and is left out."""
    env = setting("celery", result_backend=stack.broker.url)
    stack.scheduler(env=env)
    worker = stack.worker(env=env)
    run = stack.trigger("held")
    run.started()
    stack.end(worker)
    began = time.monotonic()
    wait_until(lambda: run.states()["work"][0] == "failed", "the task to fail", pause=0.1)
    yield Figure("A dead worker's task is failed", "s", [time.monotonic() - began], target=35)

    stack.trigger("held")
    waiting_message(stack.broker)
    stack.broker.restart()
    began = time.monotonic()
    wait_until(stack.broker.waiting, "the task to be sent again", pause=0.1)
    yield Figure("An emptied Redis has its task again", "s", [time.monotonic() - began], target=15)


def measure_all(stack):
    yield from measure_publishing(stack)
    stack.start([bundle("main", stack.dags / "main")], ["held", "no_ops"])
    yield from measure_workers(stack)
    yield from measure_recovery(stack)


def main():
    with ExitStack() as closer:
        postgres = PostgresServer()
        closer.callback(postgres.teardown)
        folder = Path(closer.enter_context(tempfile.TemporaryDirectory(prefix="shunter-bench-")))
        stack = closer.enter_context(closing(Stack(folder, postgres)))
        print(HEADER)
        for figure in measure_all(stack):
            print(figure.row(), flush=True)


if __name__ == "__main__":
    main()
