"""Run one workload under the Task SDK's own supervisor. Importing this prepares the process that it is forked from."""

import os
import sys
from http import HTTPStatus
from typing import Any

from airflow.configuration import conf
from airflow.executors.base_executor import BaseExecutor
from airflow.executors.workloads import ExecuteTask, ExecutorWorkload
from airflow.sdk.exceptions import TaskAlreadyRunningError
from pydantic import TypeAdapter

from shunter.airflow.preload import preload
from shunter.broker_config.messages import Declined

_parse = TypeAdapter(ExecutorWorkload).validate_json


def run(workload_json: str) -> dict[str, int]:
    """A task's state travels over the Execution API, so this returns whether or not the task succeeded."""
    sys.path.remove(os.getcwd())  # Airflow's Dags are not promised the worker's directory.
    workload = _parse(workload_json)
    to_stdout = conf.getboolean("logging", "task_logs_to_stdout", fallback=False)
    try:
        return {"exit_code": int(BaseExecutor.run_workload(workload, subprocess_logs_to_stdout=to_stdout))}
    except Exception as error:
        if refusal := _refusal(error, workload):
            raise Declined(refusal) from None
        raise


def _refusal(error: Exception, workload: Any) -> str | None:
    """Why Airflow did not let this copy start, if that is what happened."""
    if isinstance(error, TaskAlreadyRunningError):
        return "it already runs elsewhere"
    response = getattr(error, "response", None)
    if response is None or not response.request.url.path.endswith("/run"):
        return None
    # Nothing sends a callback again, so one whose token has expired has failed.
    if response.status_code == HTTPStatus.CONFLICT or (response.is_client_error and isinstance(workload, ExecuteTask)):
        return f"the Execution API answered {response.status_code}: {response.text[:300]}"
    return None


preload()
