"""Which Redis a task goes to, and which worker takes it from there."""

import math

import pytest

from shunter import Client
from shunter.sdk import ShunterError
from tests.harness import wait_until
from tests.harness.flower import start_flower
from tests.teams.support import add_teams, refusal

BOTH = "LocalExecutor;team_a=CeleryExecutor;team_b=CeleryExecutor"


def workers_of(results):
    return [results[name]["worker"].partition("@")[0] for name in sorted(results)]


def test_a_queue_lives_on_its_own_redis(site):
    main, own = site.redis(), site.redis()
    add_teams(site, "LocalExecutor;team_a=CeleryExecutor", team_a=main.url)
    site.set("celery_queue_brokers", "team_a", gpu=own.url)
    run = site.start_run(["true", {"command": "true", "queue": "gpu", "after": [1]}], "-t", "team_a")
    site.worker("-t", "team_a", name="plain")
    wait_until(lambda: own.waiting("gpu"), "the second task")
    assert main.waiting("gpu") == 0
    site.worker("-t", "team_a", "-q", "gpu", name="gpu")
    assert workers_of(run.finish()) == ["plain", "gpu"]
    message = refusal(site, "worker", "-t", "team_a", "-q", "default,gpu,etl")
    assert f"`-q default,etl` ({main.url}) and `-q gpu` ({own.url})" in message


def test_a_teams_task_may_choose_a_global_executor_and_no_other_teams(site):
    shared, own = site.redis(), site.redis()
    site.use_celery(shared.url)
    line = "shared:CeleryExecutor,LocalExecutor;team_a=own:CeleryExecutor"
    add_teams(site, line, team_a=own.url, team_b=None)
    site.worker(name="global", wait=False)
    site.worker("--team", "team_a", name="a")
    tasks = [{"command": "true", "executor": name} for name in (None, "CeleryExecutor", "shared", "LocalExecutor")]
    assert workers_of(site.run(tasks, "--team", "team_a")) == ["a", "a", "global", "local"]
    assert workers_of(site.run(["true"], "--team", "team_b")) == ["global"]
    assert "not 'own'" in refusal(site, "run", "--team", "team_b", "--executor", "own", "--", "true")


def test_worker_flower_client_and_stop_use_the_teams_broker_whatever_celerys_variables_say(site, tmp_path):
    decoy, own = site.redis(), site.redis()
    site.use_celery(decoy.url)
    add_teams(site, "CeleryExecutor;team_a=CeleryExecutor", team_a=own.url, team_b=None)
    site.env |= dict.fromkeys(["CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_RESULT_BACKEND"], decoy.url)
    site.set("celery", worker_concurrency=32)
    connections = decoy.client.info("stats")["total_connections_received"]
    elsewhere = {"AIRFLOW_HOME": str(tmp_path / "host")}
    worker = site.worker("--team", "team_a", name="a", env=elsewhere, wait=False)
    flower = start_flower(site, "--team", "team_a")
    worker.wait_for("ready: 16 slot(s)")

    with Client(team="team_a", config=site.settings()) as client:
        assert client.submit(math.factorial, 5).result(60) == 120
    assert workers_of(site.run(["true"], "--team", "team_a")) == ["a"]
    wait_until(lambda: flower.get("api/tasks?state=SUCCESS").json(), "Flower to show a task")

    assert site.shunter("stop", env=elsewhere).returncode == 1
    assert site.shunter("stop", "--team", "team_a", env=elsewhere).returncode == 0
    assert worker.wait() == 0
    assert decoy.client.info("stats")["total_connections_received"] == connections
    assert not list((tmp_path / "host").rglob("*.db")), "a worker needs no database"


@pytest.mark.parametrize("command", ["run -- true", "worker", "flower -p 0", "config list"])
def test_a_misspelled_team_is_refused_with_the_nearest_name(site, command):
    add_teams(site, "LocalExecutor;team_a=CeleryExecutor", team_a=site.redis().url)
    words = command.split()
    at = 2 if words[0] == "config" else 1
    assert "Did you mean 'team_a'?" in refusal(site, *words[:at], "--team", "taem_a", *words[at:])


def test_the_client_refuses_a_misspelled_team(site):
    add_teams(site, team_a=None)
    with pytest.raises(ShunterError, match=r"Did you mean 'team_a'\?"):
        Client(team="taem_a", config=site.settings())


def test_a_team_without_a_broker_url_never_dials_the_global_one(site, broker):
    add_teams(site, "CeleryExecutor;team_a=CeleryExecutor", team_a=None)
    connections = broker.client.info("stats")["total_connections_received"]
    for command, *rest in (["run", "--", "true"], ["worker"], ["flower", "-p", 0]):
        assert "Set AIRFLOW__TEAM_A___CELERY__BROKER_URL" in refusal(site, command, "--team", "team_a", *rest)
    assert broker.client.info("stats")["total_connections_received"] == connections


class TestTwoTeamsOnOneRedis:
    @pytest.fixture
    def server(self, site):
        server = site.redis()
        # Under two names, so that comparing URLs would not do.
        add_teams(site, BOTH, team_a=server.url, team_b=server.url.replace("127.0.0.1", "localhost"))
        for team in ("team_a", "team_b"):
            site.set("celery_broker_transport_options", team, visibility_timeout=2)
        return server

    def test_the_second_to_use_a_queue_is_refused_at_start_up(self, site, server, ledger):
        site.start_run([ledger.command()], "--team", "team_a")
        wait_until(server.waiting, "team_a's task")
        for command, *rest in (["worker"], ["run", "--", "true"]):
            assert "in use by the team 'team_a'" in refusal(site, command, "--team", "team_b", *rest)
        assert (server.waiting(), ledger.starts) == (1, {})

    @pytest.mark.parametrize("remedy", ["database", "prefix", "queue"])
    def test_each_remedy_keeps_them_apart(self, site, server, remedy):
        section, values = {
            "database": ("celery", {"broker_url": f"{server.url[:-1]}1"}),
            "prefix": ("celery_broker_transport_options", {"global_keyprefix": "b:"}),
            "queue": ("operators", {"default_queue": "b"}),
        }[remedy]
        site.set(section, "team_b", **values)
        runs = {team: site.start_run(["true"] * 50, "--team", team) for team in ("team_a", "team_b")}
        for team in runs:
            site.worker("--team", team, name=team, wait=False)
        for team, run in runs.items():
            assert set(workers_of(run.finish(timeout=120))) == {team}

    @pytest.mark.parametrize("former", [["--team", "team_a"], []], ids=["a team's", "a global one"])
    def test_a_worker_that_comes_back_takes_nothing_from_the_queues_new_team(self, site, server, ledger, former):
        site.set("celery", broker_url=server.url)
        site.set("celery_broker_transport_options", visibility_timeout=2)
        sleeper = site.worker(*former, name="former")
        sleeper.freeze()
        wait_until(lambda: site.shunter("worker", "-t", "team_b", "--idle-timeout", 0.1).returncode == 0, timeout=90)
        run = site.start_run([ledger.command()] * 5, "--team", "team_b")
        wait_until(lambda: server.waiting() == 5, "team_b's tasks")
        sleeper.thaw()
        sleeper.wait_for("in use by the team 'team_b'")
        site.worker("--team", "team_b", name="b")
        assert workers_of(run.finish()) == ["b"] * 5

    def test_a_client_that_was_idle_sends_nothing_to_the_queues_new_team(self, site, server, ledger):
        worker = site.worker("--team", "team_a", name="a")
        with Client(team="team_a", config=site.settings()) as client:
            client.submit("true").result(60)
            worker.kill("SIGTERM")
            worker.wait()
            wait_until(
                lambda: site.shunter("worker", "-t", "team_b", "--idle-timeout", 0.1).returncode == 0, timeout=90
            )
            site.worker("--team", "team_b", name="b")
            assert "in use by the team 'team_b'" in str(client.submit(ledger.command()).exception(60))
        assert not ledger.starts
