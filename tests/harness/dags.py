"""Write Dag files for a site, start the components, and run Dags through the command line."""

import json
import subprocess
from contextlib import closing
from textwrap import dedent, indent

import sqlalchemy as sql

from shunter.broker_config.options import core
from shunter.scheduler.dags.catalog import list_errors, trigger_dag
from shunter.scheduler.database import Database
from tests.harness.processes import wait_until
from tests.harness.site import Worker

HEADER = "from datetime import *; import os, time; from pathlib import Path; from shunter.sdk import *\n"
#: A Dag that needs every component. Its one task returns the name of its worker.
NAP = """
    @task
    def wake(event):
        return os.environ["SHUNTER_WORKER"] if event else defer(TimeDeltaTrigger(0.1))

    with DAG("nap"):
        wake()
"""


class Dags:
    def __init__(self, site):
        self.site, self.folder = site, site.home / "dags"
        self.folder.mkdir(exist_ok=True)
        site.env |= {"LEDGER_NOTE": site.ledger.command(), "LEDGER_HOLD": site.ledger.held()}

    def write(self, name, source, folder=None):
        """The source's first line is the file's second, after the imports."""
        path = (folder or self.folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_text(HEADER + dedent(source).lstrip("\n"))
        return draft.rename(path)

    def define(self, dag_id, body, options="", folder=None):
        """A Dag in a file of its own. Its body may use the tasks `note` and `hold`."""
        imports = "from tests.dag_tasks import note, hold"
        source = f"{imports}\nwith DAG({dag_id!r}, {options}):\n{indent(dedent(body), '    ')}\n"
        return self.write(f"{dag_id}.py", source, folder)

    def use_bundles(self, *entries):
        self.site.set("dag_processor", dag_bundle_config_list=json.dumps(entries))

    def use_teams(self, *teams):
        """Each gets a bundle of its name, beside the global one. Returns their folders."""
        self.site.set("core", multi_team=True)
        assert self.site.shunter("teams", "create", *teams).returncode == 0
        folders = [self.site.home / team for team in teams]
        for folder in folders:
            folder.mkdir()
        self.use_bundles(local_bundle(self.folder), *(local_bundle(folder, folder.name) for folder in folders))
        return folders

    def start(self, *commands, **options):
        """Each is a command line, such as "triggerer -q gpu". Returns their processes, once they are ready."""
        started = [self.site.spawn(*command.split(), kind=Worker, **options) for command in commands]
        for process in started:
            process.wait_until_ready()
        return started

    def serve(self, *more):
        return self.start("dag-processor", "scheduler", *more)

    def query(self, statement):
        url = self.site.settings().get(core.DATABASE_URL)
        if not url:
            return self.site.query(statement)
        with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
            result = connection.execute(sql.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else []

    def wait_for_dags(self, *dag_ids):
        active = "SELECT dag_id FROM shunter_dags WHERE state = 'active'"
        wait_until(lambda: {row[0] for row in self.query(active)} >= set(dag_ids), f"the Dags {dag_ids}", 60)

    def wait_for_state(self, state, count=1, timeout=60):
        """Until that many tasks are in it."""
        counted = f"SELECT count(*) FROM shunter_tasks WHERE state = '{state}'"
        wait_until(lambda: self.query(counted)[0][0] == count, f"{count} task(s) to be {state}", timeout)

    def wait_for_runs(self, count, state="success", timeout=60):
        """Until at least that many are in it."""
        counted = f"SELECT count(*) FROM shunter_runs WHERE state = '{state}'"
        wait_until(lambda: self.query(counted)[0][0] >= count, f"{count} run(s) to be {state}", timeout)

    def database(self):
        return closing(Database(self.site.settings()))

    def queue(self, dag_id, **params):
        """Trigger it from this process. Returns the run."""
        self.wait_for_dags(dag_id)
        with self.database() as database:
            return trigger_dag(database, dag_id, params)

    def errors(self):
        """By file."""
        with self.database() as database:
            return {error.file: error for error in list_errors(database)}

    def listing(self, action, *arguments):
        return json.loads(self.site.shunter("dags", action, "--json", *arguments).stdout)

    def trigger(self, dag_id, *arguments):
        """Returns the command that follows the run."""
        self.wait_for_dags(dag_id)
        return self.site.spawn("dags", "trigger", dag_id, "--wait", "--json", *arguments)

    def run(self, dag_id, *arguments, status=0, timeout=90):
        """Returns each task's JSON object, by id."""
        return self.trigger(dag_id, *arguments).finish(status, timeout)


def local_bundle(folder, team=None):
    classpath = "airflow.dag_processing.bundles.local.LocalDagBundle"
    return {"name": folder.name, "classpath": classpath, "kwargs": {"path": str(folder)}, "team_name": team}


def git_bundle(repository, team=None):
    kwargs = {"repo_url": str(repository), "tracking_ref": "main", "refresh_interval": 0.2}
    classpath = "airflow.providers.git.bundles.git.GitDagBundle"
    return {"name": repository.name, "classpath": classpath, "kwargs": kwargs, "team_name": team}


def commit(repository):
    """Commit all that is in the folder, which becomes a repository if it is none. Returns the commit."""
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-q", "-m", "Change"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
