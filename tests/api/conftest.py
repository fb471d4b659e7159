from contextlib import closing

import pytest

from shunter.scheduler.teams import create_teams
from tests.harness import Site
from tests.harness.api_server import Api, add_dag

PLUGIN = """
from fastapi import APIRouter
from shunter.plugins import hookimpl

router = APIRouter()
router.get("/hello")(lambda: "hello")
router.post("/hello")(lambda: "posted")

@hookimpl
def api_routers():
    return [router]
"""


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """One server for many tests, with the teams red and blue. Each has a Dag of its name, and `plain` has no team."""
    with closing(Site(tmp_path_factory.mktemp("api"))) as site:
        site.set("core", multi_team=True)
        (site.home / "plugins").mkdir()
        (site.home / "plugins" / "hello.py").write_text(PLUGIN)
        with closing(Api(site)) as api:
            create_teams(api.database, ["red", "blue"])
            for team in ("red", "blue", None):
                add_dag(api.database, team or "plain", team, text=f"{team}-only")
            yield api
        assert "Traceback" not in api.server.stderr()


@pytest.fixture
def start_api(site):
    """Starts a server of the test's own, with the settings that `site` has by then."""
    started = []

    def start_api(**options):
        started.append(Api(site, **options))
        return started[-1]

    yield start_api
    for api in started:
        api.close()
