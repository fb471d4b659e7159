"""A real Airflow on loopback: PostgreSQL, Redis, the API server, the Dag processor, and whatever a test adds."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from shunter.broker_config.settings import variable_name
from tests.harness import Process, RedisServer, free_port

DAGS = Path(__file__).parent / "dags"
OURS = "CeleryExecutor:shunter.airflow.CeleryExecutor"
AIRFLOW = [sys.executable, "-P", "-m", "airflow"]
SHUNTER = [sys.executable, "-P", "-m", "shunter"]
#: With it, a process has the stock Celery provider installed.
STOCK = {"PYTHONPATH": str(Path(sys.prefix) / "stock")}
STOCK_EXECUTOR = {"AIRFLOW__CORE__EXECUTOR": "CeleryExecutor"}
SECRET = "s" * 64
PATIENCE = 240
_ENDED = ("success", "failed")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, what, timeout=PATIENCE, pause=0.3):
    """Slower than the harness's own: most conditions here cost a request to Airflow."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
    return value


def setting(section, team=None, **values):
    return {variable_name(team, section, key): str(value) for key, value in values.items()}


def bundle(name, path, team=None):
    entry = {"name": name, "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle"}
    return entry | {"kwargs": {"path": str(path)}} | ({"team_name": team} if team else {})


def fetch(url, method="GET", body=None, headers=None):
    """The status and the text."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", "Accept": "application/json", **(headers or {})}
    try:
        with _DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def read_notes(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Home:
    """Airflow's settings, with no server. The ports are this test's own, and no address leaves loopback."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        # Else Airflow writes one, with its default broker in it.
        (self.home / "airflow.cfg").touch()
        self.port, self.log_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        dropped = ("AIRFLOW", "CELERY", "FLOWER", "PYTHON", "OTEL")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(dropped) and "proxy" not in k.lower()}
        self.env |= {"AIRFLOW_HOME": str(self.home), "PYTHONWARNINGS": "ignore", "PYTHONUNBUFFERED": "1"}
        self.env |= setting("celery", broker_url=f"redis://127.0.0.1:{free_port()}/0")
        self.env |= setting(
            "core",
            executor=OURS,
            load_examples=False,
            dags_are_paused_at_creation=False,
            # Makes 127.0.0.1 the name that logs are fetched from.
            hostname_callable="loopback.name",
            simple_auth_manager_all_admins=True,
            test_connection="Enabled",
            fernet_key="f" * 43 + "=",
        )
        (self.home / "config").mkdir(exist_ok=True)
        (self.home / "config" / "loopback.py").write_text('def name():\n    return "127.0.0.1"\n')
        self.env |= setting("api", base_url=self.url, host="127.0.0.1", port=self.port, secret_key=SECRET)
        self.env |= setting("api_auth", jwt_secret=SECRET)
        self.env |= setting("logging", worker_log_server_port=self.log_port, colored_console_log=False)
        self.processes = []
        self._numbers = itertools.count(1)

    def call(self, argv, env=None, status=0, input="", cwd=None):
        options = {"env": self.env | (env or {}), "cwd": cwd or self.folder, "input": input, "timeout": PATIENCE}
        done = subprocess.run([*map(str, argv)], capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def airflow(self, *arguments, **options):
        return self.call([*AIRFLOW, *arguments], **options)

    def spawn(self, name, argv, env=None):
        name = f"{name}-{next(self._numbers)}"
        return self.keep(Process(name, argv, self.folder / name, env=self.env | (env or {}), cwd=self.folder))

    def keep(self, process):
        self.processes.append(process)
        return process

    def redis(self):
        return self.keep(RedisServer(self.folder))

    def worker(self, *arguments, env=None, logs=False):
        name = f"ours{next(self._numbers)}@test"
        argv = [*SHUNTER, "worker", "--airflow", "-H", name, *([] if logs else ["-s"]), *arguments]
        return self.ready(self.spawn("worker", argv, env), " ready: ")

    def stock_worker(self, *arguments, env=None, logs=False):
        name = f"stock{next(self._numbers)}@test"
        argv = [*AIRFLOW, "celery", "worker", "-H", name, "--without-mingle", *([] if logs else ["-s"])]
        return self.ready(self.spawn("stock-worker", [*argv, "-c", 4, *arguments], STOCK | (env or {})), " ready.")

    def ready(self, process, text):
        wait_until(lambda: text in process.logs() or process.status != "running", f"{process.name} to start")
        assert process.status == "running", process.logs()
        return process

    def end(self, *processes):
        for process in processes:
            process.teardown()
            self.processes.remove(process)

    def close(self):
        self.end(*reversed(self.processes))

    def print_logs(self):
        for process in self.processes:
            print(f"--- {process.name}\n{process.stdout()[-5000:]}\n{process.stderr()[-3000:]}")


class Stack(Home):
    def __init__(self, folder, postgres):
        super().__init__(folder)
        self.broker = self.redis()
        self.env |= setting("celery", broker_url=self.broker.url)
        self._postgres, self.database = postgres, postgres.new_database()
        self.env |= setting("database", sql_alchemy_conn=self.database)
        # Only the runs that a test asks for, and each file parsed once.
        self.env |= setting("scheduler", use_job_schedule=False)
        self.env |= setting("dag_processor", min_file_process_interval=3600, parsing_processes=1)
        self.env |= setting("core", dagbag_import_timeout=PATIENCE) | setting(
            "dag_processor", dag_file_processor_timeout=PATIENCE
        )
        self.env |= setting("workers", execution_api_timeout=60)
        self.dags = folder / "dags"
        shutil.copytree(DAGS, self.dags)
        shutil.copy(DAGS / "notes.py", self.home / "config")
        self.airflow("db", "migrate")
        self._scheduler = self._scheduler_env = None

    def start(self, bundles, dags):
        """Returns when these Dags are known."""
        self.env |= setting("dag_processor", dag_bundle_config_list=json.dumps(bundles))
        # The API server has a log folder of its own, as on another host, so it can only fetch logs from workers.
        self.spawn("api", [*AIRFLOW, "api-server"], setting("logging", base_log_folder=self.folder / "api-logs"))
        self.spawn("dag-processor", [*AIRFLOW, "dag-processor"])
        wait_until(self._is_up, "the API server")
        self.wait_for_dags(dags)

    def wait_for_dags(self, dags):
        def known():
            assert not (errors := self.api("importErrors")["import_errors"]), errors
            return set(dags) <= {dag["dag_id"] for dag in self.api("dags?limit=100")["dags"]}

        wait_until(known, "the Dags to be parsed", pause=1)

    def _is_up(self):
        with suppress(OSError):
            self._token = json.loads(fetch(f"{self.url}/auth/token")[1])["access_token"]
            return True

    def triggerer(self, *arguments):
        return self.spawn("triggerer", [*AIRFLOW, "triggerer", "--skip-serve-logs", *arguments])

    def scheduler(self, stock=False, env=None):
        """The one that runs is kept if it has these settings."""
        env = (STOCK | STOCK_EXECUTOR if stock else {}) | (env or {})
        if env != self._scheduler_env or self._scheduler.status != "running":
            self.stop_scheduler()
            process = self.spawn("scheduler", [*AIRFLOW, "scheduler", "--skip-serve-logs"], env)
            self._scheduler, self._scheduler_env = self.ready(process, "Adopting or resetting orphaned tasks"), env
        return self._scheduler

    def stop_scheduler(self):
        """Gently, so that the next one adopts its tasks at once."""
        if self._scheduler:
            self._scheduler.kill("SIGTERM")
            self._scheduler.wait(PATIENCE)
            self.end(self._scheduler)
        self._scheduler = self._scheduler_env = None

    def api(self, path, method="GET", body=None, headers=None):
        headers = {"Authorization": f"Bearer {self._token}", **(headers or {})}
        status, text = fetch(f"{self.url}/api/v2/{path}", method, body, headers)
        assert status < 300, f"{path}: {status} {text}"
        return json.loads(text or "null")

    def sql(self, query, *values):
        with self._postgres.connect(self.database.rpartition("/")[2]) as connection:
            return connection.execute(query, values).fetchall()

    def trigger(self, dag, logical_date=None, **conf):
        return Run(self, dag, logical_date, conf, f"run{next(self._numbers)}")


class Run:
    """A Dag run. The test Dags note each start in its folder, and wait there for a gate to open."""

    def __init__(self, stack, dag, logical_date, conf, name):
        self.stack, self.dag, self.name = stack, dag, name
        self.folder = stack.folder / name
        self.folder.mkdir()
        self.path = f"dags/{dag}/dagRuns/{name}"
        body = {"dag_run_id": name, "logical_date": logical_date, "conf": {"folder": str(self.folder), **conf}}
        stack.api(f"dags/{dag}/dagRuns", "POST", body)

    def tasks(self):
        found = self.stack.api(f"{self.path}/taskInstances?limit=100")["task_instances"]
        return {each["task_id"] + (f"[{each['map_index']}]" if each["map_index"] >= 0 else ""): each for each in found}

    def states(self):
        """Each task's state and try number."""
        return {name: (task["state"], task["try_number"]) for name, task in self.tasks().items()}

    def finish(self, timeout=PATIENCE):
        wait_until(lambda: self.stack.api(self.path)["state"] in _ENDED, f"{self.dag} to end", timeout, pause=0.5)
        return self.states()

    def notes(self, name="starts"):
        return read_notes(self.folder / name)

    def started(self, times=1):
        return wait_until(lambda: self.notes()[times - 1 :], f"start {times} of {self.dag}", pause=0.05)[0]

    def outlive_doubt(self):
        """Wait through more heartbeats than the executor lets a task in doubt miss."""
        seen = set()

        def enough():
            query = "SELECT state, last_heartbeat_at FROM task_instance WHERE run_id = %s"
            [(state, heartbeat)] = self.stack.sql(query, self.name)
            assert state == "running"
            seen.add(heartbeat)
            return len(seen) > 4

        wait_until(enough, "the task's heartbeats", pause=1)

    def open_gate(self):
        (self.folder / "gate").touch()

    def log(self, task, try_number=1):
        return json.dumps(self.stack.api(f"{self.path}/taskInstances/{quote(task)}/logs/{try_number}")["content"])

    def audit(self):
        found = self.stack.api(f"eventLogs?dag_id={self.dag}&run_id={self.name}&limit=100")["event_logs"]
        return "\n".join(f"{each['event']}: {each['extra']}" for each in found)
