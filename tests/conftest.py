"""Fixtures. pytest-celery's nodes are backed by local processes, so nothing here needs Docker."""

import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from pytest_celery import CeleryTestBackend, CeleryTestBroker, CeleryTestWorker

from tests.harness import Site

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# A shell has its background jobs ignore SIGINT, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    """A developer's own airflow.cfg and brokers must never be reached."""
    for name in [name for name in os.environ if name.startswith(("AIRFLOW", "CELERY"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))


@pytest.fixture
def site(tmp_path):
    """An installation with no settings: it runs tasks on LocalExecutor."""
    site = Site(tmp_path)
    yield site
    site.close()
    site.print_logs()


@pytest.fixture
def ledger(site):
    return site.ledger


@pytest.fixture
def celery_broker(site):
    """Makes `site` use CeleryExecutor on a Redis of its own."""
    server = site.redis()
    site.use_celery(server.url)
    return CeleryTestBroker(server)


@pytest.fixture
def celery_backend(celery_broker):
    return CeleryTestBackend(celery_broker.container)


@pytest.fixture
def celery_worker(site, celery_broker):
    """Four slots on the default queue."""
    return CeleryTestWorker(site.worker("-c", 4, name="worker"), app=None)


@pytest.fixture
def broker(celery_broker):
    """The server behind `celery_broker`."""
    return celery_broker.container


@pytest.fixture(params=["LocalExecutor", "CeleryExecutor"])
def either_executor(request, site):
    """The test runs once on each, with four slots."""
    if request.param == "CeleryExecutor":
        request.getfixturevalue("celery_worker")
    else:
        site.set("core", executor=request.param, parallelism=4)
    return request.param
