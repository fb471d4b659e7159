import json

import pytest


@pytest.fixture
def status(site):
    """`shunter status --json`, with its queues and workers by name."""

    def status(*arguments):
        found = json.loads(site.shunter("status", "--json", *arguments).stdout)
        return found | {part: {row["name"]: row for row in found[part]} for part in ("queues", "workers")}

    return status


@pytest.fixture
def two_teams(site):
    """The Redis of each of team_a and team_b. The global scope has LocalExecutor."""
    site.set("core", multi_team=True)
    servers = {team: site.redis(password="sesame") for team in ("team_a", "team_b")}
    for team, server in servers.items():
        site.set("celery", team, broker_url=server.url)
        assert site.shunter("teams", "create", team).returncode == 0
    site.set("core", executor="LocalExecutor;team_a=CeleryExecutor;team_b=CeleryExecutor")
    return servers
