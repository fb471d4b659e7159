"""Run the Dags in dags/ for two teams. One team's bundle is a folder, and the other's is a Git repository.

It uses a temporary home and servers of its own. Each worker gets its team's broker, the bundles, and no database.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from demo import SHUNTER, Demo, check, exit_on_signals

DAGS = Path(__file__).absolute().parent / "dags"


def bundle(team, kind, **kwargs):
    return {"name": team, "team_name": team, "classpath": f"shunter.bundles.{kind}", "kwargs": kwargs}


def set_up(demo):
    repository = shutil.copytree(DAGS / "shipping", demo.folder / "repository")
    git = ["git", "-C", repository, "-c", "user.name=Demo", "-c", "user.email=demo@localhost"]
    for arguments in ("init -q -b main", "add .", "commit -q --no-gpg-sign -m Release"):
        subprocess.run([*git, *arguments.split()], check=True)
    bundles = [
        bundle("reports", "LocalBundle", path=str(DAGS / "reports")),
        bundle("shipping", "GitBundle", repo_url=str(repository), tracking_ref="main"),
    ]
    demo.env["AIRFLOW__CORE__MULTI_TEAM"] = "True"
    demo.env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(bundles)
    demo.shunter("teams create reports shipping")
    brokers = {}
    for team in ("reports", "shipping"):
        broker = {f"AIRFLOW__{team.upper()}___CELERY__BROKER_URL": demo.redis(team).url}
        own_home = {"AIRFLOW_HOME": str(demo.folder / f"worker-{team}")}
        demo.serve(f"worker --team {team} -H {team}@demo", env=demo.env | broker | own_home)
        brokers |= broker
    demo.env |= brokers | {"AIRFLOW__CORE__EXECUTOR": "LocalExecutor;reports=CeleryExecutor;shipping=CeleryExecutor"}
    for command in ("dag-processor", "scheduler", "triggerer --team-name shipping"):
        demo.serve(command)
    print(once_it_says(demo, "dags list", "release", "word_counts"))


def once_it_says(demo, command, *words):
    print(f"$ shunter {command}")
    deadline = time.monotonic() + 120
    while True:
        said = subprocess.run([*SHUNTER, *command.split()], env=demo.env, capture_output=True, text=True).stdout
        if all(word in said for word in words):
            return said
        check(time.monotonic() < deadline, f"expected {words}, found:\n{said}")
        time.sleep(0.2)


def word_counts(demo):
    rows = [json.loads(line) for line in demo.shunter("dags trigger word_counts --wait --json").splitlines()]
    check({row["worker"] for row in rows} - {None, ""} == {"reports@demo"}, "a task ran on the wrong worker")
    print(f"{rows[-1]['result']}\n")


def release(demo):
    run = int(demo.shunter("dags trigger release"))
    print(once_it_says(demo, f"why {run} arrival", "FileTrigger"))
    print("$ touch build-42.txt")
    (demo.folder / "build-42.txt").touch()
    print(once_it_says(demo, "dags questions", "build-42"))
    demo.shunter(f"dags answer {run} approval yes")
    print(once_it_says(demo, f"why {run} ship", "succeeded on shipping@demo"))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    exit_on_signals()
    with Demo() as demo:
        for part in (set_up, word_counts, release):
            part(demo)
        check(not list(demo.folder.glob("worker-*/**/*.db")), "a worker opened a database")
    print("Both Dags ran, each on its own team's worker.")
