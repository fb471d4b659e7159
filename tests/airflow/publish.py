"""Print how long the configured executor holds its caller for 1,000 workloads, and when all are on the broker."""

import json
import sys
import time
from pathlib import Path
from uuid import uuid4

import redis
from airflow.configuration import conf
from airflow.executors.executor_loader import ExecutorLoader
from airflow.executors.workloads import BundleInfo, ExecuteTask
from airflow.executors.workloads.task import TaskInstanceDTO

from benchmarks.figures import ROUNDS
from tests.airflow.messages import BANDS

WORKLOADS = 1000


def workload(queue):
    names = {"dag_id": "dag", "task_id": f"task{uuid4().hex}", "run_id": "run", "queue": queue}
    ids = {"id": uuid4(), "dag_version_id": uuid4(), "external_executor_id": str(uuid4())}
    ti = TaskInstanceDTO(**names, **ids, try_number=1, pool_slots=1, priority_weight=1)
    bundle = BundleInfo(name="main")
    return ExecuteTask(ti=ti, token="t" * 400, dag_rel_path=Path("dag.py"), bundle_info=bundle, log_path="task.log")


def publish(broker):
    executor, queue = ExecutorLoader.get_default_executor(), f"unserved-{uuid4()}"
    executor.parallelism = WORKLOADS
    executor.start()
    workloads = [workload(queue) for _ in range(WORKLOADS)]
    for each in workloads:
        executor.queue_workload(each, session=None)
    began = time.perf_counter()
    executor._process_workloads(workloads)
    held = time.perf_counter() - began
    while sum(broker.llen(queue + band) for band in BANDS) < WORKLOADS:
        time.sleep(0.005)
    arrived = time.perf_counter() - began
    executor.end()
    return held * 1000, arrived * 1000


if __name__ == "__main__":
    client = redis.Redis.from_url(conf.get("celery", "broker_url"))
    publish(client)  # The first round pays for imports.
    Path(sys.argv[1]).write_text(json.dumps([publish(client) for _ in range(ROUNDS)]))
