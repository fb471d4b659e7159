"""Compress and checksum the standard library's sources through two queues, then two teams, and check every result.

It uses a temporary home and servers of its own. Your settings are neither read nor changed.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import checksums

from shunter.broker_config.private_redis import READY, PrivateRedis, find_server

SHUNTER = [sys.executable, "-P", "-m", "shunter"]
TEAMS = {"mail": "email", "web": "http"}


class Demo(ExitStack):
    """Leaving its `with` block stops what it started and deletes its folder."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="shunter-demo-")))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "CELERY"))}
        self.env |= {"AIRFLOW_HOME": str(self.folder), "PYTHONPATH": str(Path(__file__).absolute().parent)}
        self.env |= {"AIRFLOW__CELERY__FLOWER_PORT": "0", "AIRFLOW__API__PORT": "0"}  # Any free ones.

    def start(self, argv, ready, **options):
        """Returns its log, once `ready` is in it."""
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            options = {"cwd": self.folder, "env": self.env, "stdout": log, "stderr": log, **options}
            process = subprocess.Popen(argv, start_new_session=True, **options)
        self.callback(process.wait)
        self.callback(process.terminate)
        while ready not in (text := Path(log.name).read_text()):
            check(process.poll() is None, f"{shlex.join(argv)} did not start:\n{text}")
            time.sleep(0.05)
        return text

    def serve(self, command, ready=" ready: ", **options):
        print(f"$ shunter {command} &")
        return self.start([*SHUNTER, *command.split()], ready, **options)

    def shunter(self, command):
        print(f"$ shunter {command}")
        done = subprocess.run([*SHUNTER, *command.split()], cwd=self.folder, env=self.env, stdout=subprocess.PIPE)
        check(done.returncode == 0, f"it exited with {done.returncode}")
        return done.stdout

    def run(self, name, tasks, flags=""):
        (self.folder / name).write_text("".join(f"{json.dumps(task)}\n" for task in tasks))
        rows = [json.loads(line) for line in self.shunter(f"run --json {flags}{name}").splitlines()]
        check(sorted(row["id"] for row in rows) == sorted(task["id"] for task in tasks), "each task must end once")
        for (queue, worker), count in Counter((row["queue"], row["worker"]) for row in rows).items():
            print(f"  {count:,} tasks from the queue {queue} ran on {worker}")
        return {row["id"]: row for row in rows}

    def redis(self, name):
        (folder := self.folder / f"redis-{name}").mkdir()
        redis = PrivateRedis(folder)
        with redis.open_config() as config:
            self.start([find_server(), "-"], READY, stdin=config, cwd=folder)
        return redis


def check(condition, problem):
    if not condition:
        sys.exit(f"The demo failed: {problem}")


def sources(package=""):
    root = Path(sysconfig.get_path("stdlib"), package)
    others = {"site-packages", "dist-packages", "test"}
    tops = [top for top in root.iterdir() if top.name not in others]
    return sorted(path for top in tops for path in (top, *top.rglob("*")) if path.suffix == ".py")


def two_queues(demo):
    files = sources()
    print(f"1. Two queues. One worker compresses {len(files):,} source files; another unpacks and checksums them.\n")
    log = demo.serve("standalone -q compress -c 4", "Ctrl-C")
    print("  Flower is at", re.search(r"flower: (\S+)", log)[1])
    demo.serve("worker -q checksum -c 4 -H checker@demo")
    tasks = []
    for n, path in enumerate(files):
        pack = {"command": f"gzip -9 < {shlex.quote(str(path))} > {n}.gz", "queue": "compress"}
        verify = {"call": "checksums:of_unpacked", "args": [f"{n}.gz"], "queue": "checksum", "after": [f"pack-{n}"]}
        tasks += [{"id": f"pack-{n}", **pack}, {"id": f"sum-{n}", **verify}]
    results = demo.run("sources.jsonl", tasks)
    for n, path in enumerate(files):
        pack, verify = results[f"pack-{n}"], results[f"sum-{n}"]
        check(verify["result"] == checksums.of_file(path), f"the checksum of {path} is wrong")
        check(pack["worker"] != "checker@demo" == verify["worker"], f"{path} went to the wrong worker")
    before, after = (sum(path.stat().st_size for path in each) / 1e6 for each in (files, demo.folder.glob("*.gz")))
    print(f"  {before:.1f} MB became {after:.1f} MB, and all {len(files):,} checksums match the originals.\n")


def two_teams(demo):
    print("2. Two teams. Both use the queue `default`, each on a Redis and a worker of its own.\n")
    settings = demo.folder / "airflow.cfg"
    settings.write_text("[core]\nmulti_team = True\n")
    demo.shunter(f"teams create {' '.join(TEAMS)}")
    with settings.open("a") as file:
        file.write(f"executor = LocalExecutor;{';'.join(f'{team}=CeleryExecutor' for team in TEAMS)}\n")
        file.writelines(f"[{team}=celery]\nbroker_url = {demo.redis(team).url}\n" for team in TEAMS)
    print("$ cat airflow.cfg", re.sub(r":\w+@", ":***@", settings.read_text().strip()), sep="\n")
    for team in TEAMS:
        demo.serve(f"worker --team {team} -c 4 -H {team}@demo")
    for team, package in TEAMS.items():
        tasks = [{"id": str(n), "call": "checksums:of_file", "args": [str(p)]} for n, p in enumerate(sources(package))]
        results = demo.run(f"{package}.jsonl", tasks, f"--team {team} ")
        for task in tasks:
            row = results[task["id"]]
            check(row["result"] == checksums.of_file(*task["args"]), f"the checksum of {task['args']} is wrong")
            check(row["worker"] == f"{team}@demo", f"a task of the team {team} ran on {row['worker']}")
    print("  Each team's tasks ran on its own worker only, and their checksums match.\n")


def exit_on_signals():
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    exit_on_signals()
    for part in (two_queues, two_teams):
        with Demo() as demo:
            part(demo)
    print("All verified. Now try your own: .venv/bin/shunter run -- echo hello")
