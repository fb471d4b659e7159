"""These tests run in Airflow's own virtual environment, through tests/airflow/run."""

from contextlib import ExitStack, closing

import pytest

from tests.airflow.examples import copy_examples
from tests.airflow.stack import Home, Stack, bundle
from tests.harness.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.teardown()


@pytest.fixture(scope="session")
def stack_of(postgres, tmp_path_factory):
    """One stack runs at a time, and serves every test in a row that asks for it."""
    running = {}
    with ExitStack() as closer:

        def get(set_up):
            if set_up not in running:
                closer.close()
                running.clear()
                stack = closer.enter_context(closing(Stack(tmp_path_factory.mktemp("airflow"), postgres)))
                try:
                    set_up(stack)
                except BaseException:
                    stack.print_logs()
                    raise
                running[set_up] = stack
            return running[set_up]

        yield get


def without_teams(stack):
    stack.triggerer()
    stack.start([bundle("main", stack.dags / "main"), bundle("examples", copy_examples(stack))], ["held", "features"])


@pytest.fixture
def set_up():
    return without_teams


@pytest.fixture
def stack(stack_of, set_up):
    """Its workers end with the test."""
    stack = stack_of(set_up)
    yield stack
    stack.print_logs()
    stack.end(*(process for process in stack.processes if "worker" in process.name))


@pytest.fixture
def home(tmp_path):
    with closing(Home(tmp_path)) as home:
        yield home
        home.print_logs()
