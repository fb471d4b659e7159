"""What a worker needs Airflow for, each in a process that ends: `setup FD [TEAM]`, and `clean`."""

import os
import sys
from pkgutil import resolve_name

import msgspec
from airflow.configuration import conf

from shunter.airflow.conf import read_scope, written
from shunter.airflow.scope import LogService, WorkerSetup
from shunter.sdk.errors import ShunterError


def worker_setup(team: str | None) -> WorkerSetup:
    logs = LogService(
        folder=_log_folder(),
        port=conf.getint("logging", "worker_log_server_port"),
        key=conf.get("api", "secret_key", fallback=""),
        leeway=conf.getint("webserver", "log_request_clock_grace", fallback=30),
    )
    overrides = {key: written(team, "celery", key) for key in ("json_logs", "task_logs_to_stdout")}
    return WorkerSetup(
        scope=read_scope(team),
        logs=logs,
        cleanup_interval=conf.getint("dag_processor", "stale_bundle_cleanup_interval"),
        remote_control=conf.getboolean("celery", "worker_enable_remote_control", fallback=True, team_name=team),
        log_level=(written(team, "logging", "celery_logging_level") or conf.get("logging", "logging_level")).upper(),
        variables={
            f"AIRFLOW__LOGGING__{key.upper()}": value
            for key, value in overrides.items()
            if value.lower() not in ("", "none")
        },
    )


def _log_folder() -> str:
    custom = conf.get("logging", "logging_config_class", fallback="")
    handler = resolve_name(custom).get("handlers", {}).get("task", {}) if custom else {}
    return os.path.expanduser(str(handler.get("base_log_folder") or conf.get("logging", "base_log_folder")))


def main(errand: str, *arguments: str) -> None:
    if errand == "clean":
        from airflow.dag_processing.bundles.base import BundleUsageTrackingManager

        BundleUsageTrackingManager().remove_stale_bundle_versions()
        return
    answer: WorkerSetup | str
    try:
        answer = worker_setup(arguments[1] if len(arguments) > 1 else None)
    except ShunterError as error:
        answer = str(error)
    with open(int(arguments[0]), "wb") as pipe:  # Airflow logs to stdout.
        pipe.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
