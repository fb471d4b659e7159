"""Airflow's workloads as attempts. The message is the stock provider's, so either side may be stock."""

from typing import Any

import msgspec

from shunter.broker_config.messages import Kind
from shunter.sdk import Attempt, Task

RUN_MODULE = "shunter.airflow.run"


class _TaskInstance(msgspec.Struct):
    dag_id: str
    task_id: str
    run_id: str
    try_number: int


class _Workload(msgspec.Struct):
    type: str
    ti: _TaskInstance | None = None


_decode = msgspec.json.Decoder(_Workload).decode


def attempt_of(attempt_id: str, workload_json: str, queue: str | None = None, priority: int = 0) -> Attempt:
    return Attempt(attempt_id, Task(call=f"{RUN_MODULE}:run", args=[workload_json], queue=queue, priority=priority))


class WorkloadKind(Kind):
    name = "execute_workload"
    redeliver = False
    refereed = True

    def arguments(self, attempt: Attempt) -> list[Any]:
        return attempt.task.args

    def attempt(self, attempt_id: str, arguments: list[Any], team: str | None) -> Attempt:
        if len(arguments) != 1 or not isinstance(arguments[0], str):
            raise ValueError("expected one argument, an Airflow workload as JSON text")
        workload, attempt = _decode(arguments[0]), attempt_of(attempt_id, arguments[0])
        attempt.team, attempt.task.id = team, workload.type
        if ti := workload.ti:
            attempt.task.id, attempt.run, attempt.number = f"{ti.dag_id}.{ti.task_id}", ti.run_id, ti.try_number
        if "\0" in attempt.run + attempt.task.id:
            raise ValueError("expected names without NUL characters")
        return attempt

    def describe(self, attempt: Attempt) -> tuple[str, str]:
        name = str(attempt.task.id)
        return name, f"{name}, run {attempt.run}, try {attempt.number}" if attempt.run else f"{name} {attempt.id}"
