import pytest

from shunter.executor import CeleryExecutor
from tests.executor.contract import Contract


class TestRabbitMQ(Contract):
    @pytest.fixture
    def executor(self, site, rabbitmq, postgres):
        site.set("celery", result_backend=f"db+{postgres.new_database()}")
        site.set("shunter", kill_grace=1)
        site.worker("-c", 4)
        with CeleryExecutor(site.settings()) as executor:
            yield executor
