import pytest

from tests.harness.proxy import Proxy


@pytest.fixture
def short_lease(site, broker):
    site.set("celery_broker_transport_options", visibility_timeout=3)
    return 3


@pytest.fixture
def proxy(site, broker):
    """Only the processes that are given `proxy.env` go through it."""
    proxy = site.keep(Proxy(broker.port))
    proxy.env = {"AIRFLOW__CELERY__BROKER_URL": broker.url_at(proxy.port)}
    return proxy
