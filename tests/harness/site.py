"""One installation of Shunter, with a home of its own, used through its command line."""

import itertools
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from shunter.broker_config.settings import Settings, variable_name
from tests.harness.ledger import Ledger
from tests.harness.processes import Process
from tests.harness.redis_server import RedisServer

ROOT = Path(__file__).parents[2]
SHUNTER = [sys.executable, "-m", "shunter"]


class Command(Process):
    def results(self):
        """What `--json` has printed so far, by task id."""
        rows = [json.loads(line) for line in self.stdout().split("\n")[:-1]]
        assert len({row["id"] for row in rows}) == len(rows), "a task was reported twice"
        return {row["id"]: row for row in rows}

    def finish(self, status=0, timeout=60):
        assert self.wait(timeout) == status, self.stderr()
        return self.results()


class Worker(Process):
    def ready(self):
        return " ready: " in self.stderr().rpartition(" stopped\n")[2]

    def start(self):
        self.stderr_path.unlink(missing_ok=True)
        super().start()


class Site:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir(parents=True)
        self.ledger = Ledger(folder)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "CELERY", "FLOWER", "PYTHON"))}
        #: With the project on the path, so that tasks can call `tests.functions`.
        self.env = {**inherited, "AIRFLOW_HOME": str(self.home), "PYTHONPATH": str(ROOT)}
        self.processes = []
        self.closed = False
        self._numbers = itertools.count(1)

    def set(self, section, team=None, **values):
        """For the processes that start from now on."""
        self.env |= {variable_name(team, section, key): str(value) for key, value in values.items()}

    def settings(self):
        return Settings.load(environ=self.env)

    def use_celery(self, broker_url, lease=None):
        self.set("core", executor="CeleryExecutor")
        self.set("celery", broker_url=broker_url)
        if lease:
            self.set("celery_broker_transport_options", visibility_timeout=lease)

    def keep(self, process):
        """It is ended with the site."""
        self.processes.append(process)
        return process

    def redis(self, *options, **more):
        return self.keep(RedisServer(self.folder, *options, **more))

    def shunter(self, *arguments, input=None, env=None, timeout=120, text=True):
        """Run a command to its end. Whatever it does, it must not end in a traceback of its own."""
        done = subprocess.run(
            [*SHUNTER, *map(str, arguments)],
            **({"stdin": subprocess.DEVNULL} if input is None else {"input": input}),
            env=self.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            text=text,
            timeout=timeout,
        )
        assert "cli/main.py" not in str(done.stderr), done.stderr
        return done

    def spawn(self, *arguments, env=None, kind=Command, wrapper=(), name=None, **options):
        name = name or f"{arguments[0]}-{next(self._numbers)}"
        argv, env = [*wrapper, *SHUNTER, *arguments], self.env | (env or {})
        return self.keep(kind(name, argv, self.folder / name, env=env, cwd=self.folder, **options))

    def worker(self, *arguments, name=None, wait=True, **options):
        """Tasks and the ledger know it as `<name>@test`."""
        name = name or f"worker-{next(self._numbers)}"
        worker = self.spawn("worker", "-H", f"{name}@test", *arguments, kind=Worker, name=name, **options)
        if wait:
            worker.wait_until_ready()
        return worker

    def task_file(self, tasks):
        """Each task is a shell command, or the object of a line."""
        path = self.folder / f"tasks-{next(self._numbers)}.jsonl"
        lines = (json.dumps({"command": task} if isinstance(task, str) else task) for task in tasks)
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def start_run(self, tasks, *arguments, **options):
        return self.spawn("run", "--json", *arguments, self.task_file(tasks), **options)

    def run(self, tasks, *arguments, status=0, timeout=60):
        """Returns each task's JSON object, by id, in the order in which they ended."""
        return self.start_run(tasks, *arguments).finish(status, timeout)

    def _database(self):
        return closing(sqlite3.connect(self.home / "shunter" / "shunter.db", timeout=60, isolation_level=None))

    def query(self, statement):
        with self._database() as database:
            return database.execute(statement).fetchall()

    @contextmanager
    def database_locked(self):
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            yield

    def close(self):
        self.closed = True
        for process in reversed(self.processes):
            process.teardown()

    def print_logs(self):
        for process in self.processes:
            print(f"--- {process.name}\n{(process.stderr() or process.stdout())[-3000:]}")
