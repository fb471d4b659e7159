import pytest

from tests.harness.dags import Dags


@pytest.fixture
def dags(site):
    return Dags(site)
