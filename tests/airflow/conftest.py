"""These tests run in Airflow's own virtual environment, through tests/airflow/run."""

import os
from contextlib import ExitStack, closing
from importlib import import_module
from unittest.mock import patch

import pytest

from tests.airflow.examples import copy_examples
from tests.airflow.stack import SECRET, Home, Stack, bundle, setting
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


@pytest.fixture(scope="session")
def airflow_here(tmp_path_factory):
    """Airflow, imported into the tests' own process with a home of its own. Its variables are gone afterwards."""
    home = Home(tmp_path_factory.mktemp("here"))
    with patch.dict(os.environ, home.env | setting("core", hostname_callable="socket.gethostname"), clear=True):
        import_module("airflow.executors.executor_loader")
    return home


@pytest.fixture
def configure(airflow_here):
    """Gives that Airflow a settings file and variables, in place of any before. Returns its parser."""
    from airflow.configuration import conf

    def configure(text="", variables=None):
        for section in conf.sections():
            conf.remove_section(section)
        (airflow_here.home / "airflow.cfg").write_text(text)
        conf.read_string(text)
        os.environ.clear()
        os.environ.update({"PATH": os.defpath, "AIRFLOW_HOME": str(airflow_here.home)})
        os.environ.update(setting("api_auth", jwt_secret=SECRET) | (variables or {}))
        return conf

    with patch.dict(os.environ):
        yield configure
