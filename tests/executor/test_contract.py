import pytest

from shunter.executor import CeleryExecutor, LocalExecutor
from tests.executor.contract import Contract, Driver
from tests.harness import wait_until
from tests.harness.processes import is_alive


@pytest.fixture(autouse=True)
def short_grace(site):
    site.set("shunter", kill_grace=1)


class TestLocalExecutor(Contract):
    @pytest.fixture
    def executor(self, site):
        site.set("core", parallelism=4)
        with LocalExecutor(site.settings()) as executor:
            yield executor

    def test_shutdown_kills_what_runs(self, site, ledger):
        with LocalExecutor(site.settings()) as executor:
            Driver(executor).submit(ledger.held())
            [start] = ledger.wait_for_starts(1)
        wait_until(lambda: not is_alive(start.pid), "the task to die", 5)


class TestCeleryExecutor(Contract):
    @pytest.fixture
    def executor(self, site, celery_setup):
        with CeleryExecutor(site.settings()) as executor:
            yield executor

    def test_another_executor_adopts_a_running_attempt_with_its_output(self, site, ledger, celery_setup):
        with CeleryExecutor(site.settings()) as first:
            attempt = Driver(first).submit(f"echo before; {ledger.held()}; echo after")
            ledger.wait_for_starts(1)
        with CeleryExecutor(site.settings()) as second:
            second.adopt([attempt], {})
            ledger.open_gate()
            driver = Driver(second)
            assert driver.stdout(driver.outcome(attempt)) == b"before\nafter\n"
        assert ledger.starts == {attempt.id: 1}

    def test_stock_celery_reads_the_result_and_reaches_the_worker(self, driver, celery_setup):
        outcome = driver.run(call="tests.functions:add", args=[1, 2])
        assert celery_setup.app.AsyncResult(outcome.attempt).get(timeout=10)["result"] == 3
        inspect = celery_setup.app.control.inspect(["worker@test"], timeout=1)
        stats = wait_until(inspect.stats, "an answer to remote control")
        assert stats["worker@test"]["pool"]["max-concurrency"] == 4
