"""Run one workload under the Task SDK's own supervisor. Importing this prepares the process that they are forked from.

What is loaded here is shared by every workload. It holds no thread, socket, secrets backend, plugin or Dag.
"""

import os
import sys
from contextlib import suppress
from http import HTTPStatus
from importlib import import_module
from typing import Any

from airflow.configuration import conf
from airflow.executors.base_executor import BaseExecutor
from airflow.executors.workloads import ExecuteTask, ExecutorWorkload
from airflow.sdk.exceptions import TaskAlreadyRunningError
from airflow.sdk.execution_time.supervisor import WatchedSubprocess
from airflow.sdk.log import configure_logging
from pydantic import TypeAdapter

from shunter.broker_config.messages import Declined

_PRELOADED = (
    "airflow.dag_processing.bundles.local",
    "airflow.dag_processing.dagbag",
    "airflow.providers.standard.operators.bash",
    "airflow.providers.standard.operators.python",
    "airflow.sdk.execution_time.callback_supervisor",
    "airflow.sdk.execution_time.task_runner",
    "jinja2.ext",
)
_REAPING_PAUSE = 0.01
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


def _reap_promptly() -> None:
    """When a task's sockets close just before it can be reaped, the SDK waits on none of them for a whole heartbeat."""
    service = WatchedSubprocess._service_subprocess

    def service_briefly(self: Any, max_wait_time: float, *arguments: Any, **options: Any) -> Any:
        return service(self, max_wait_time if self._open_sockets else _REAPING_PAUSE, *arguments, **options)

    WatchedSubprocess._service_subprocess = service_briefly


def _prepare() -> None:
    configure_logging(output=sys.stdout.buffer, json_output=conf.getboolean("logging", "json_logs", fallback=False))
    for module in _PRELOADED:
        with suppress(ImportError):
            import_module(module)
    _reap_promptly()


_prepare()
