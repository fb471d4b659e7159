"""One run loop and three Redis servers: the global scope's and two teams'."""

import time
from collections import Counter
from contextlib import closing

import psutil
import pytest

from shunter.broker_config.redis_client import SOCKET_TIMEOUT
from shunter.scheduler import states
from shunter.scheduler.installation import Installation
from shunter.scheduler.loading import load_run
from shunter.scheduler.loop import Loop
from shunter.sdk import Task
from tests.harness import wait_until
from tests.teams.support import add_teams

pytestmark = pytest.mark.timeout(900)
SCOPES = (None, "team_a", "team_b")


class Owner:
    """Drives every team's runs from one thread, as the scheduler does."""

    def __init__(self, installation):
        self.installation, self.notices, self.longest_turn = installation, [], 0
        self.loop = Loop(installation.settings, installation.database, installation.executors, self)

    def start(self, team, count, command=("true",)):
        tasks = ((number, Task(command, id=f"{team}-{number}")) for number in range(1, count + 1))
        return self.loop.drive(load_run(self.installation.database, self.installation.executors, "", team, tasks))

    def finish(self, *runs):
        deadline = time.monotonic() + 400
        while any(run.id in self.loop.runs for run in runs):
            began = time.monotonic()
            assert began < deadline, self.notices
            self.loop.turn(0.1)
            self.longest_turn = max(self.longest_turn, time.monotonic() - began)
        assert {run.state for run in runs} == {states.SUCCESS}

    def rate(self, team, count=500):
        run, began = self.start(team, count), time.monotonic()
        self.finish(run)
        return count / (time.monotonic() - began)

    def notice(self, text):
        self.notices.append(text)

    def tasks_finished(self, finished):
        pass

    def run_ended(self, run):
        pass


@pytest.fixture
def servers(site):
    servers = {scope: site.redis() for scope in SCOPES}
    site.use_celery(servers[None].url)
    line = "CeleryExecutor;team_a=CeleryExecutor;team_b=CeleryExecutor"
    add_teams(site, line, team_a=servers["team_a"].url, team_b=servers["team_b"].url)
    return servers


@pytest.fixture
def owner(site, servers):
    with closing(Installation(site.settings())) as installation, closing((owner := Owner(installation)).loop):
        yield owner


def start_workers(site, *scopes):
    workers = [site.worker(*(["--team", scope] if scope else []), name=str(scope), wait=False) for scope in scopes]
    for worker in workers:
        worker.wait_until_ready()
    return workers


def test_each_of_5000_tasks_a_team_runs_once_on_its_own_teams_worker(site, owner, ledger):
    counts = {None: 500, "team_a": 5000, "team_b": 5000}
    start_workers(site, *SCOPES)
    owner.finish(*(owner.start(scope, count, ledger.command()) for scope, count in counts.items()))
    places = Counter((line.task.partition("-")[0], line.worker) for line in ledger.lines("start"))
    assert places == {(str(scope), f"{scope}@test"): count for scope, count in counts.items()}
    assert set(ledger.starts.values()) == {1}


def test_a_frozen_redis_does_not_slow_the_other_team_and_loses_nothing(site, servers, owner, ledger):
    start_workers(site, "team_a", "team_b")
    stuck = owner.start("team_a", 200, ledger.held())
    wait_until(lambda: owner.loop.turn(0.1) or len(ledger.starts) == 16, "team_a's slots to fill")
    # In turns, so that whatever else the machine does falls on both.
    healthy, frozen = [], []
    for _ in range(3):
        servers["team_a"].thaw()
        healthy.append(owner.rate("team_b"))
        servers["team_a"].freeze()
        frozen.append(owner.rate("team_b"))

    def outage_is_reported():
        owner.rate("team_b", 20)
        return any(servers["team_a"].url in notice for notice in owner.notices)

    wait_until(outage_is_reported, "calls to the frozen Redis to time out", 120)
    frozen.append(owner.rate("team_b"))
    assert max(frozen) > 0.7 * min(healthy), (healthy, frozen)
    assert owner.longest_turn < SOCKET_TIMEOUT, "the loop waited for the frozen Redis"

    servers["team_a"].thaw()
    ledger.open_gate()
    owner.finish(stuck)
    assert ledger.starts == {f"team_a-{number}": 1 for number in range(1, 201)}


def test_connections_and_memory_stay_flat_as_tasks_are_sent(site, servers, owner):
    teams = ("team_a", "team_b")
    processes = [psutil.Process(), *(psutil.Process(worker.pid) for worker in start_workers(site, *teams))]

    def footprint_after(count):
        owner.finish(*(owner.start(team, count) for team in teams))
        opened = [servers[team].client.info("stats")["total_connections_received"] for team in teams]
        return opened, [each.num_fds() for each in processes], [each.memory_info().rss >> 10 for each in processes]

    early, late = footprint_after(1000), footprint_after(4000)
    # Each run checks its broker once, and a worker's remote control may connect late. SQLite caches 2 MiB.
    for before, after, slack in zip(early, late, (5, 5, 6 << 10), strict=True):
        assert max(b - a for a, b in zip(before, after, strict=True)) <= slack, (early, late)
    assert servers[None].client.dbsize() == 0
