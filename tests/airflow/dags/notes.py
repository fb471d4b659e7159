"""How the test Dags tell a test what ran where. The tests put this on Airflow's path."""

import atexit
import json
import os
import time
from pathlib import Path


def note(folder, name="starts", **more):
    with (Path(folder) / name).open("a") as file:
        file.write(json.dumps({"pid": os.getpid(), "worker": os.environ.get("SHUNTER_WORKER"), **more}) + "\n")


def held(dag_run, ti):
    """Runs until the test opens its gate."""
    folder = Path(dag_run.conf["folder"])
    print("waiting at the gate")
    note(folder, task=ti.task_id, try_number=ti.try_number)
    while not (folder / "gate").exists():
        time.sleep(0.2)
    print("through the gate")


def slow_to_exit():
    """Its sockets close a while before its process can be reaped."""
    for step in ((os._exit, 0), (time.sleep, 1), (os.closerange, 0, 1024)):  # Run last to first.
        atexit.register(*step)


def poke_and_linger(dag_run, ti):
    """Not yet, until the gate is open. Its process lasts as long."""
    if (Path(dag_run.conf["folder"]) / "gate").exists():
        return True
    atexit.register(held, dag_run, ti)
    return False


def deadline_missed(folder, fail=False, **_):
    note(folder, "deadlines", fail=fail)
    if fail:
        raise RuntimeError("this callback fails")
