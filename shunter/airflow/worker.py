"""`shunter worker --airflow`. Of its processes, only the one that workloads are forked from keeps Airflow loaded."""

import argparse
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from importlib.util import find_spec

import msgspec

from shunter.airflow.kind import RUN_MODULE, WorkloadKind
from shunter.airflow.log_server import serving_logs
from shunter.airflow.scope import WorkerSetup
from shunter.sdk.errors import ShunterError
from shunter.worker.plan import Plan
from shunter.worker.serve import serve

_ERRAND = [sys.executable, "-P", "-m", "shunter.airflow.errands"]
logger = logging.getLogger("shunter.worker")


def serve_airflow(options: argparse.Namespace) -> None:
    if find_spec("airflow") is None:
        raise ShunterError("--airflow needs Apache Airflow, which is not installed here. Install the `airflow` extra.")
    if options.config:
        if not os.path.isfile(options.config):
            raise ShunterError(f"expected a settings file at {options.config}, found none. Check --config.")
        os.environ["AIRFLOW_CONFIG"] = os.path.abspath(options.config)
    setup = _ask_airflow(options.team)
    settings = setup.scope.settings()
    plan = Plan.of(settings, options.queues, options.concurrency, options.celery_hostname)
    plan.pid_file, plan.remote_control = options.pid, setup.remote_control
    plan.kinds, plan.preload = [WorkloadKind()], [RUN_MODULE]
    plan.environment, plan.capture_output = {**os.environ, **setup.variables}, False
    logging.getLogger("shunter").setLevel(setup.log_level)
    for remark in setup.scope.remarks:
        logger.warning("%s", remark)
    with ExitStack() as stack:
        if not options.skip_serve_logs:
            stack.enter_context(serving_logs(setup.logs))
        if setup.cleanup_interval > 0:
            threading.Thread(target=_clean_bundles, args=[setup.cleanup_interval], daemon=True).start()
        serve(settings, plan)


def _ask_airflow(team: str | None) -> WorkerSetup:
    ours, theirs = os.pipe()
    argv = [*_ERRAND, "setup", str(theirs), *([] if team is None else [team])]
    with subprocess.Popen(argv, pass_fds=[theirs], stdin=subprocess.DEVNULL), open(ours, "rb") as pipe:
        os.close(theirs)
        said = pipe.read()
    if not said:
        raise ShunterError("Airflow could not read its settings, and has said why above.")
    answer: WorkerSetup | str = msgspec.json.decode(said, type=WorkerSetup | str)
    if isinstance(answer, str):
        raise ShunterError(answer)
    return answer


def _clean_bundles(interval: int) -> None:
    while True:
        time.sleep(interval)
        try:
            subprocess.run([*_ERRAND, "clean"], stdin=subprocess.DEVNULL, check=True)
        except (OSError, subprocess.CalledProcessError):
            logger.warning("stale bundle versions could not be removed. The next try is in %d s.", interval)
