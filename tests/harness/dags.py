"""Write Dag files for a site, start the components, and run Dags through the command line."""

import json
import subprocess
from textwrap import dedent

import sqlalchemy as sql

from shunter.broker_config.options import core
from tests.harness.processes import wait_until
from tests.harness.site import Worker

HEADER = "import asyncio, os, time; from datetime import *; from pathlib import Path; from shunter.sdk import *\n"


class Dags:
    def __init__(self, site):
        self.site, self.folder = site, site.home / "dags"
        self.folder.mkdir(exist_ok=True)

    def write(self, name, source, folder=None):
        """The source's first line is the file's second, after the imports."""
        path = (folder or self.folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_text(HEADER + dedent(source).lstrip("\n"))
        return draft.rename(path)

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

    def listing(self, action, *arguments):
        return json.loads(self.site.shunter("dags", action, "--json", *arguments).stdout)

    def trigger(self, dag_id, *arguments):
        """Returns the command that follows the run."""
        self.wait_for_dags(dag_id)
        return self.site.spawn("dags", "trigger", dag_id, "--wait", "--json", *arguments)

    def run(self, dag_id, *arguments, status=0, timeout=90):
        """Returns each task's JSON object, by id."""
        return self.trigger(dag_id, *arguments).finish(status, timeout)


def commit(repository):
    """Commit all that is in the folder, which becomes a repository if it is none. Returns the commit."""
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-q", "-m", "Change"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
