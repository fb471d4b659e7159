"""`shunter worker --airflow`. Of its processes, only the one that workloads are forked from keeps Airflow loaded."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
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


class AirflowWorker:
    def __init__(self, config: str | None, team: str | None, serve_logs: bool) -> None:
        if find_spec("airflow") is None:
            raise ShunterError("--airflow needs Apache Airflow, which is not installed. Install the `airflow` extra.")
        if config:
            if not os.path.isfile(config):
                raise ShunterError(f"expected a settings file at {config}, found none. Check --config.")
            os.environ["AIRFLOW_CONFIG"] = os.path.abspath(config)
        self._setup, self._serve_logs = _ask_airflow(team), serve_logs
        self.settings = self._setup.scope.settings()

    def serve(self, plan: Plan) -> None:
        setup = self._setup
        plan.kinds, plan.preload, plan.remote_control = [WorkloadKind()], [RUN_MODULE], setup.remote_control
        plan.environment, plan.capture_output = {**os.environ, **setup.variables}, False
        logging.getLogger("shunter").setLevel(setup.log_level)
        for remark in setup.scope.remarks:
            logger.warning("%s", remark)
        with serving_logs(setup.logs) if self._serve_logs else nullcontext():
            if setup.cleanup_interval > 0:
                threading.Thread(target=_clean_bundles, args=[setup.cleanup_interval], daemon=True).start()
            serve(self.settings, plan)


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
        except OSError, subprocess.CalledProcessError:
            logger.warning("stale bundle versions could not be removed. The next try is in %d s.", interval)
