"""Two teams, each with a broker and a bundle, beside a global LocalExecutor."""

import pytest

from tests.airflow.stack import OURS, SHUNTER, bundle, setting, wait_until

LINE = f"LocalExecutor;red=fast:shunter.airflow.CeleryExecutor;blue={OURS};green={OURS}"


def with_teams(stack):
    stack.env |= setting("core", multi_team=True, parallelism=4)
    for team in ("red", "blue", "green"):
        stack.airflow("teams", "create", team)
    stack.env |= setting("core", executor=LINE)
    stack.red, stack.blue = stack.redis(), stack.redis()
    # One in variables and one in the file. Neither has a result backend, and green has no broker either.
    stack.env |= setting("celery", "red", broker_url=stack.red.url)
    (stack.home / "airflow.cfg").write_text(f"[blue=celery]\nbroker_url = {stack.blue.url}\n")
    bundles = [bundle(team, stack.dags / team, team) for team in ("red", "blue")]
    stack.triggerer("--team-name", "red")
    stack.start([*bundles, bundle("main", stack.dags / "main", "green")], ["red", "blue", "held"])


@pytest.fixture
def set_up():
    return with_teams


def test_each_teams_tasks_reach_only_its_own_workers_even_while_the_other_broker_is_down(stack):
    stack.scheduler()
    stack.worker("--team", "red", "-H", "red@test")
    stack.worker("--team", "blue", "-H", "blue@test")
    stack.blue.kill()
    blue, red = stack.trigger("blue"), stack.trigger("red")
    red.open_gate(), blue.open_gate()
    assert red.finish() == dict.fromkeys(("by_default", "by_alias", "on_global", "deferred"), ("success", 1))
    assert not blue.notes()
    stack.blue.start()
    assert blue.finish() == dict.fromkeys(("by_default", "by_alias"), ("success", 1))
    workers = {start["task"]: start["worker"] for start in red.notes()}
    assert workers == {"by_default": "red@test", "by_alias": "red@test", "on_global": None}
    assert {start["worker"] for start in blue.notes()} == {"blue@test"}
    assert stack.broker.client.dbsize() == 0

    # With no result backend, records go to the team's own Redis, and never to a file.
    wait_until(lambda: len(stack.blue.client.keys("celery-task-meta-*")) == 2, "blue's result records")
    assert not list(stack.home.glob("*.db"))


def test_a_team_with_no_broker_fails_its_tasks_with_the_remedy_and_stops_no_other(stack):
    scheduler = stack.scheduler()
    run = stack.trigger("held")
    assert run.finish() == {"work": ("failed", 1)}
    assert "the team 'green' has no broker_url" in run.audit() and "AIRFLOW__GREEN___CELERY__BROKER_URL" in run.audit()
    assert scheduler.status == "running"


def test_a_misspelled_team_is_refused(stack):
    refusal = stack.call([*SHUNTER, "worker", "--airflow", "-s", "--team", "bleu"], status=2).stderr
    assert "the team 'bleu' has no broker_url" in refusal and "Did you mean 'blue'?" in refusal
