"""Classes that settings name by their path, and a site's teams."""

from contextlib import closing

from shunter.executor import Executor
from shunter.scheduler.database import Database
from shunter.scheduler.teams import create_teams


class Idle(Executor):
    def submit(self, attempts):
        pass

    cancel = submit

    def adopt(self, attempts, started):
        pass

    def shutdown(self):
        pass


class IdleForTeams(Idle):
    supports_multi_team = True


class Vault:
    def __init__(self, **secrets):
        self.secrets = secrets

    def get_config(self, key):
        if key == "explode":
            raise RuntimeError(f"denied, though we have {self.secrets}")
        return self.secrets.get(key)


def add_teams(site, line="LocalExecutor", **brokers):
    """Each keyword is a team, with its broker's URL or None."""
    site.set("core", multi_team=True, executor=line)
    with closing(Database(site.settings())) as database:
        create_teams(database, brokers)
    for team, url in brokers.items():
        if url:
            site.set("celery", team, broker_url=url)


def refusal(site, *arguments, **options):
    done = site.shunter(*arguments, **options)
    assert done.returncode == 2, done.stdout + done.stderr
    return done.stderr
