"""The same executor lines and team settings, read by Airflow and by us. docs/airflow.md has each difference."""

import itertools
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import Settings
from shunter.executor.routing import Executors
from shunter.sdk import ShunterError
from tests.airflow.stack import OURS, setting

MANUAL = (Path(__file__).parents[2] / "docs" / "airflow.md").read_text()
TEAMS = {"red", "blue"}
REFUSED = "refused"
LOCAL = "airflow.executors.local_executor.LocalExecutor"
CHOICES = (None, "LocalExecutor", "CeleryExecutor", "near", "far", "absent", LOCAL)
TASKS = list(itertools.product((None, *sorted(TEAMS)), CHOICES))


def routes_of_airflow(teams_first=False):
    """For each team and each `executor` of a task: the team and class of the executor that runs it."""
    from airflow.exceptions import AirflowConfigException
    from airflow.jobs.scheduler_job_runner import SchedulerJobRunner

    module = import_module("airflow.executors.executor_loader")
    for cache in (value for name, value in vars(module).items() if name.endswith(("_executors", "_team", "_names"))):
        cache.clear()
    try:
        names = module.ExecutorLoader.get_executor_names(validate_teams=False)
    except AirflowConfigException, ValueError:
        return REFUSED
    # Airflow refuses these two later, with the database and when it imports the class.
    if any(name.team_name not in (None, *TEAMS) or "." not in name.module_path.strip(".") for name in names):
        return REFUSED
    executors = [SimpleNamespace(name=name, team_name=name.team_name) for name in names]
    scheduler = Mock(_multi_team=True, executors=executors, executor=executors[0])
    if teams_first:
        executors.sort(key=lambda executor: executor.team_name is None)

    def route(team, choice):
        found = SchedulerJobRunner._try_to_load_executor(scheduler, Mock(get_executor_name=lambda: choice), None, team)
        return found and (found.team_name, found.name.module_path.rpartition(".")[2])

    return {task: route(*task) for task in TASKS}


def routes_of_ours():
    try:
        executors = Executors(Settings.load(), lambda: TEAMS)
    except ShunterError:
        return REFUSED

    def route(team, choice):
        try:
            entry = executors.choose(team, choice)
        except ShunterError:
            return None
        return entry.team, entry.class_name

    return {task: route(*task) for task in TASKS}


@pytest.fixture
def routes(configure):
    from shunter.airflow.compat import SINCE_3_4

    def both(line, multi_team=True):
        configure(variables=setting("core", executor=line, multi_team=multi_team))
        return routes_of_airflow(teams_first=not SINCE_3_4), routes_of_ours()

    return both


def plain_lines():
    """Up to three blocks in any order, most of them against some rule. Each alias has one place."""
    global_blocks = ["LocalExecutor", "=CeleryExecutor", "near:LocalExecutor, CeleryExecutor", f"{OURS},{LOCAL}"]
    team_blocks = ["red=CeleryExecutor", "red=LocalExecutor,far:CeleryExecutor", f"blue={OURS}", "blue=LocalExecutor"]
    broken = ["red=", "green=LocalExecutor", "red=LocalExecutor,LocalExecutor", "a:b:LocalExecutor", "red=far:"]
    broken += ["red=blue=LocalExecutor", "LocalExecutor,", "LocalExecuter", "near:Local", f"LocalExecutor,{LOCAL}"]
    blocks = global_blocks + team_blocks + broken
    return [";".join(some) for count in (1, 2, 3) for some in itertools.product(blocks, repeat=count)]


def test_executor_lines_are_refused_alike_or_send_every_task_to_the_same_executor(routes):
    verdicts = {line: routes(line) for line in plain_lines()}
    assert [line for line, (airflows, ours) in verdicts.items() if airflows != ours] == []
    assert sum(ours != REFUSED for _, ours in verdicts.values()) == 52


def test_a_name_that_a_team_shares_with_a_global_executor_means_the_global_one_only_in_airflow_3_3(configure):
    from shunter.airflow.compat import SINCE_3_4

    line, task = "CeleryExecutor;red=CeleryExecutor", ("red", "CeleryExecutor")
    configure(variables=setting("core", executor=line, multi_team=True))
    assert (routes_of_airflow()[task][0], routes_of_ours()[task][0]) == ("red" if SINCE_3_4 else None, "red")
    assert f"`{line}`" in MANUAL


@pytest.mark.parametrize(
    ("line", "multi_team", "refused_by"),
    [
        ("LocalExecutor;", True, "Airflow"),
        ("LocalExecutor; red = CeleryExecutor", True, "Airflow"),
        ("near: LocalExecutor", True, "Airflow"),
        ("LocalExecutor;red=CeleryExecutor", False, "Shunter"),
        ("near:LocalExecutor,near:CeleryExecutor", True, "Shunter"),
        ("near:LocalExecutor;red=near:CeleryExecutor", True, "Shunter"),
        ("CeleryExecutor:LocalExecutor", True, "Shunter"),
        (":LocalExecutor", True, "Shunter"),
        ("KubernetesExecutor", True, "Shunter"),
    ],
)
def test_lines_that_only_one_accepts(routes, line, multi_team, refused_by):
    airflows, ours = routes(line, multi_team)
    assert (airflows == REFUSED, ours == REFUSED) == (refused_by == "Airflow", refused_by == "Shunter")
    assert f"`{line}`" in MANUAL


def values(configure, option, team, text, variables):
    """As Airflow reads it, as our provider does, and as Shunter on its own does."""
    from shunter.airflow.conf import read_scope

    conf = configure(text, setting("core", multi_team=True) | variables)
    airflows = conf.get(option.section, option.key, team_name=team, fallback="")
    return airflows, read_scope(team).settings().find(option).value, Settings.load().for_team(team).find(option).value


@pytest.mark.parametrize("option", [celery.BROKER_URL, celery.WORKER_CONCURRENCY, core.DEFAULT_QUEUE], ids=str)
def test_every_mix_of_variables_and_sections_gives_each_scope_the_same_value(configure, option):
    places = list(itertools.product((None, "red", "red_a"), ("variable", "file")))
    for mix in itertools.product((False, True), repeat=len(places)):
        text, variables = "", {"NUMBER": "7"}
        for number, (team, where) in itertools.compress(enumerate(places), mix):
            value = f"{'redis://127.0.0.1/' if option is celery.BROKER_URL else ''}{number + 1}${{NUMBER}}"
            if where == "variable":
                variables |= setting(option.section, team, **{option.key: value})
            else:
                text += f"[{f'{team}=' if team else ''}{option.section}]\n{option.key} = {value}\n"
        for team in (None, "red", "red_a", "red-a"):
            airflows, provider, alone = values(configure, option, team, text, variables)
            assert airflows.replace("redis://redis:6379/0", "") == provider == alone, (team, text, variables)


URL, OTHER = "redis://127.0.0.1/1", "redis://127.0.0.1/2"
DEFAULT = "redis://redis:6379/0"
#: The words that the manual has for it: the scope, the file, the variables, and the three readings of broker_url.
DIFFERENCES = {
    "No `broker_url`": (None, "", {}, (DEFAULT, "", "")),
    "A team's `_cmd` in the file": ("red", f"[red=celery]\nbroker_url_cmd = echo {URL}", {}, (DEFAULT, "", "")),
    "A team's `_CMD` variable": ("red", "", setting("celery", "red", broker_url_cmd=f"echo {URL}"), (URL, URL, "")),
    "An empty variable": (None, f"[celery]\nbroker_url = {URL}", setting("celery", broker_url=""), ("", "", URL)),
    "Quotes around a value": (None, f'[celery]\nbroker_url = "{URL}"', {}, (f'"{URL}"', f'"{URL}"', URL)),
    "A `#` comment after a value": (None, f"[celery]\nbroker_url = {URL} # ours", {}, (*[f"{URL} # ours"] * 2, URL)),
    "`CELERY_BROKER_URL`": (None, f"[celery]\nbroker_url = {URL}", {"CELERY_BROKER_URL": OTHER}, (URL, OTHER, URL)),
}


@pytest.mark.parametrize("words", DIFFERENCES)
def test_settings_that_are_read_differently(configure, words):
    *case, expected = DIFFERENCES[words]
    assert tuple(value.strip() for value in values(configure, celery.BROKER_URL, *case)) == expected
    assert f"| {words} |" in MANUAL


def test_a_teams_transport_options_are_read_from_variables_alone_where_airflow_loses_them(configure):
    from shunter.airflow.conf import read_scope

    variables = setting("core", multi_team=True) | setting(celery.TRANSPORT_SECTION, "red", master_name="one")
    assert not configure("", variables).getsection(celery.TRANSPORT_SECTION, team_name="red")
    for settings in (read_scope("red").settings(), Settings.load().for_team("red")):
        assert settings.get(celery.MASTER_NAME) == "one"
    assert "| A team's transport options in variables alone |" in MANUAL
