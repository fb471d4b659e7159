import pytest

from tests.harness.dags import Dags
from tests.harness.mariadb import MariaServer
from tests.harness.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgresql():
    server = PostgresServer()
    yield server
    server.teardown()


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    server = MariaServer(tmp_path_factory.mktemp("mariadb"))
    yield server
    server.teardown()


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def url(request, site):
    """Gives `site` an empty metadata database."""
    if request.param == "sqlite":
        url = f"sqlite:///{site.folder}/metadata.db"
    else:
        url = request.getfixturevalue(request.param).new_database()
    site.set("database", sql_alchemy_conn=url)
    return url


@pytest.fixture
def dags(site, url):
    return Dags(site)
