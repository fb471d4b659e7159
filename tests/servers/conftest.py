import pytest

from tests.harness.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.teardown()


@pytest.fixture(params=["redis", "postgresql", "sqlite"])
def result_backend(request, site):
    """Gives `site` a result backend apart from its broker, and returns the URL."""
    if request.param == "redis":
        url = site.redis().url
    elif request.param == "postgresql":
        url = f"db+{request.getfixturevalue('postgres').new_database()}"
    else:
        url = f"db+sqlite:///{site.folder}/results.db"
    site.set("celery", result_backend=url)
    return url
