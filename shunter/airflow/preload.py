"""Prepare the process that workloads are forked from, so that each need not do the same again.

What is loaded here is shared by every workload. It holds no socket, secrets backend, plugin or Dag.
"""

import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any
from uuid import uuid4

from airflow import settings
from airflow.configuration import conf
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG
from airflow.sdk.api import client
from airflow.sdk.execution_time import comms, task_runner
from airflow.sdk.execution_time.supervisor import WatchedSubprocess
from airflow.sdk.log import configure_logging
from pydantic import JsonValue, TypeAdapter

from shunter.worker.system import use_huge_pages

_MODULES = (
    "airflow.dag_processing.bundles.local",
    "airflow.dag_processing.dagbag",
    "airflow.providers.standard.operators.bash",
    "airflow.sdk.definitions.asset.metadata",
    "airflow.sdk.definitions.connection",
    "airflow.sdk.execution_time.callback_supervisor",
    "jinja2.ext",
    "setproctitle",
    # Where they are installed, as on a stock worker.
    "kubernetes.client",
    "numpy",
)
_REAPING_PAUSE = 0.01


def preload() -> None:
    configure_logging(output=sys.stdout.buffer, json_output=conf.getboolean("logging", "json_logs", fallback=False))
    for module in _MODULES:
        with suppress(ImportError):
            import_module(module)
    with suppress(OSError):  # Each workload then fails with the reason.
        client.Client._get_ssl_context_cached(client.API_SSL_CA_FILE_PATH, client.API_SSL_CERT_PATH)
    # Airflow rebuilds these engines' pools after every fork. They are empty here, and sessions keep their own engine.
    settings.engine = settings.async_engine = None
    _share_validators()
    _reap_promptly()
    _rehearse()
    use_huge_pages()


def _share_validators() -> None:
    """The SDK builds these anew in each task's process. They hold no state."""
    comms.TypeAdapter = task_runner.TypeAdapter = shared = cache(TypeAdapter)
    for shape in (comms.ToTask, JsonValue):
        shared(shape)


def _rehearse() -> None:
    """Fill the interpreter's caches here: in a fork, each entry costs a copied page. Nothing is sent or kept."""
    with suppress(Exception):  # A workload that meets the same error reports it.
        with client.Client(base_url=None, dry_run=True, token="") as offline:
            offline.patch(f"rehearsal/{uuid4()}", content="{}")
        PythonOperator(task_id="rehearsal", python_callable=print, dag=DAG("rehearsal"))


def _reap_promptly() -> None:
    """When a task's sockets close just before it can be reaped, the SDK waits on none of them for a whole heartbeat."""
    service = WatchedSubprocess._service_subprocess

    def service_briefly(self: Any, max_wait_time: float, *arguments: Any, **options: Any) -> Any:
        return service(self, max_wait_time if self._open_sockets else _REAPING_PAUSE, *arguments, **options)

    WatchedSubprocess._service_subprocess = service_briefly
