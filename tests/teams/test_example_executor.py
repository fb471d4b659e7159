import time

import pytest

from examples.throttled_executor import ThrottledExecutor
from tests.executor.contract import Contract
from tests.teams.support import add_teams


class TestThrottledExecutor(Contract):
    @pytest.fixture
    def executor(self, site):
        site.set("core", parallelism=4)
        site.set("shunter", kill_grace=1)
        site.set("throttled", starts_per_second=1000)
        with ThrottledExecutor(site.settings()) as executor:
            yield executor


def test_it_runs_a_teams_tasks_at_that_teams_rate(site):
    add_teams(site, "LocalExecutor;team_a=slow:examples.throttled_executor.ThrottledExecutor", team_a=None)
    site.set("throttled", starts_per_second=1000)
    site.set("throttled", "team_a", starts_per_second=2)
    began = time.time()
    results = site.run([{"call": "time:time"}] * 5, "--team", "team_a").values()
    assert {row["executor"] for row in results} == {"slow"}
    assert max(row["result"] for row in results) >= began + 2
