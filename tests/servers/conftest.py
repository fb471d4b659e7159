import os

import pytest

from tests.harness.postgres import PostgresServer
from tests.servers.rabbitmq import RabbitServer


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


@pytest.fixture(scope="session")
def shared_rabbitmq(tmp_path_factory):
    server = RabbitServer(tmp_path_factory.mktemp("rabbitmq"))
    yield server
    server.teardown()


@pytest.fixture
def queue(site):
    """The default queue, named apart from those of other tests."""
    name = f"queue-{os.urandom(4).hex()}"
    site.set("operators", default_queue=name)
    return name


@pytest.fixture
def rabbitmq(site, shared_rabbitmq, queue):
    """Makes `site` use RabbitMQ, with results in SQLite unless the test sets another backend."""
    site.use_celery(shared_rabbitmq.url)
    site.env.setdefault("AIRFLOW__CELERY__RESULT_BACKEND", f"db+sqlite:///{site.folder}/results.db")
    return shared_rabbitmq
