"""The Execution API: its tokens, and real tasks that ask through their workers."""

import json
import sys
import time

import pytest

from shunter.api.tokens import ATTEMPT, USER
from shunter.scheduler import tables
from shunter.scheduler.teams import create_teams
from tests.harness import free_port, wait_until
from tests.harness.api_server import add_run, claim_of, forgeries, update
from tests.harness.dags import Dags

QUESTIONS = {
    "variable": {"name": "x"},
    "connection": {"name": "x"},
    "xcom-push": {"key": "k", "value": 1},
    "xcom-pull": {"task": "first", "key": "k"},
}


def trade(api, claim):
    return api.client().post("/execution/token", json=claim)


def running(api, dag_id):
    """A new run whose first task is under way, and that attempt's token."""
    run = add_run(api.database, dag_id, "running")
    return run, trade(api, claim_of(api.database, run)).json()["access_token"]


def ask(api, token, operation, **question):
    return api.client(token).post(f"/execution/{operation}", json=question or QUESTIONS[operation])


def call(function, *args, **more):
    return {"id": function, "call": f"tests.api.askers:{function}", "args": args, **more}


@pytest.mark.parametrize("operation", QUESTIONS)
def test_only_the_token_of_an_attempt_under_way_is_taken(api, operation):
    run, token = running(api, "red")
    assert ask(api, token, operation).status_code == 200
    wrong = forgeries(api, token, ATTEMPT, other=USER) | {"an admin's": api.token(), "none": None}
    for what, each in wrong.items():
        assert ask(api, each, operation).status_code == 401, what
    for over in ({"state": "success"}, {"state": "running", "attempts": 2}):
        update(api.database, tables.tasks, {"run_id": run, "seq": 1}, **over)
        assert ask(api, token, operation).status_code == 403
        assert trade(api, claim_of(api.database, run)).status_code == 401


def test_a_grant_is_good_for_its_own_attempt_alone(api):
    (ours, token), (theirs, _) = running(api, "red"), running(api, "blue")
    update(api.database, tables.tasks, {"run_id": ours, "seq": 2}, state="running", attempts=1)
    grant = claim_of(api.database, ours)["grant"]
    for other in (claim_of(api.database, ours, seq=2), claim_of(api.database, theirs)):
        assert trade(api, other).status_code == 200
        assert trade(api, other | {"grant": grant}).status_code == 401
    assert trade(api, claim_of(api.database, ours) | {"run": str(theirs)}).status_code == 401
    assert api.client(token).get("/api/v1/runs").status_code == 401


def test_a_token_reaches_only_its_team_and_run(api):
    admin = api.rest()
    for query in ("shared", "shared?team=red", "own?team=red"):
        admin.put(f"/api/v1/variables/{query}", json={"value": query})
        admin.put(f"/api/v1/connections/{query}", json={"conn_type": query})
    tokens = {name: running(api, name)[1] for name in ("red", "blue", "plain")}
    for operation in ("variable", "connection"):
        assert "shared?team=red" in ask(api, tokens["red"], operation, name="shared").text
        assert ask(api, tokens["red"], operation, name="own").json()["found"]
        for other in (tokens["blue"], tokens["plain"]):
            assert '"shared"' in ask(api, other, operation, name="shared").text
            assert not ask(api, other, operation, name="own").json()["found"]
            assert ask(api, other, operation, name="own", team="red").status_code == 422
    ask(api, tokens["red"], "xcom-push")
    assert ask(api, tokens["red"], "xcom-pull").json()["value"] == 1
    assert not ask(api, running(api, "red")[1], "xcom-pull").json()["found"]
    assert ask(api, tokens["red"], "xcom-push", key="k", value=2, task="second").status_code == 422


def test_tasks_read_and_store_and_their_secrets_are_masked(site, either_executor, start_api):
    api = start_api()
    admin = api.rest()
    admin.put("/api/v1/connections/db", json={"conn_type": "pg", "host": "db.test", "password": 'hush-"é/\\1'})
    admin.put("/api/v1/variables/token", json={"value": "hush-token"})
    admin.put("/api/v1/variables/plain", json={"value": "visible"})
    tasks = [
        call("store"),
        call("fetch", after=["store"]),
        call("store_then_fail_once", retries=1),
        call("read_many", 60),
        call("read", "absent"),
        call("read_in_another_process", "plain"),
        call("spill"),
    ]
    ended = site.run(tasks, status=1)
    assert ended["fetch"]["result"] == ["db.test", 1_000_000, "default"]
    assert ended["store_then_fail_once"]["result"] == "void"
    assert ended["read_many"]["result"] == [*range(60)]
    assert "there is no variable 'absent'" in ended["read"]["reason"]
    assert "a running Python task's own process" in ended["read_in_another_process"]["reason"]
    assert ended["spill"]["stdout"].endswith("* visible\n") and ended["spill"]["stderr"].startswith("*" * 10)
    assert ended["spill"]["reason"].endswith("refused **********")
    assert "hush" not in "".join([site.shunter("logs", "last", "spill").stdout, *(p.logs() for p in site.processes)])

    if sys.platform == "linux":
        admin.put("/api/v1/variables/other_token", json={"value": "unprinted-secret"})
        found = site.run([call("measure", "other_token"), call("search_own_memory", after=["measure"])])
        assert found["measure"]["result"] == len("unprinted-secret")
        assert found["search_own_memory"]["result"] == ["visible"]


def test_task_outlives_its_token_in_the_queue_and_while_running_and_a_restart(site, broker, start_api):
    port, gate = free_port(), site.folder / "gate"
    site.set("execution_api", jwt_expiration_time=1)
    api = start_api(port=port)
    api.rest().put("/api/v1/variables/step", json={"value": "one"})
    run = site.start_run([call("read_before_and_after", "step", str(gate))])
    wait_until(lambda: site.query("SELECT 1 FROM shunter_tasks WHERE state = 'queued'"), "the task to be queued")
    wait_for_a_token_to_expire(api)
    # As on another host: it has neither the database nor the keys.
    elsewhere = {"AIRFLOW_HOME": str(site.folder / "elsewhere")}
    site.worker(env=elsewhere | {"AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{api.server.url}/execution"})
    wait_until(gate.with_suffix(".reached").exists, "the first read")
    api.rest().put("/api/v1/variables/step", json={"value": "two"})
    wait_for_a_token_to_expire(api)
    api.server.kill()
    gate.touch()
    api.server.start()
    assert run.finish()["read_before_and_after"]["result"] == ["one", "two"]


def wait_for_a_token_to_expire(api):
    token = trade(api, claim_of(api.database, 1)).json()["access_token"]
    wait_until(lambda: time.sleep(0.2) or "has expired" in ask(api, token, "variable").text, "a token to expire")


def test_task_without_a_server_is_told_what_to_start(site):
    assert "Start `shunter api-server`" in site.run([call("read", "x")], status=1)["read"]["reason"]


def test_dags_of_two_teams_each_get_their_own(site, start_api):
    bundles = [
        {"name": team, "team_name": team, "classpath": "shunter.bundles.LocalBundle", "kwargs": {"path": str(path)}}
        for team in ("red", "blue")
        for path in [site.folder / team]
    ]
    site.set("core", multi_team=True)
    api, dags = start_api(), Dags(site)
    create_teams(api.database, ["red", "blue"])
    site.set("dag_processor", dag_bundle_config_list=json.dumps(bundles))
    api.rest("operator", "red").put("/api/v1/variables/colour?team=red", json={"value": "crimson"})
    for team in ("red", "blue"):
        source = f"""
            @task
            def first():
                xcom_push("seen", Variable.get("colour", "none"))

            @task
            def second():
                return xcom_pull("first", "seen")

            with DAG("{team}"):
                first() >> second()
            """
        dags.write("a.py", source, site.folder / team)
    dags.serve()
    assert [dags.run(team)["second"]["result"] for team in ("red", "blue")] == ["crimson", "none"]


def test_dag_on_a_worker_that_has_neither_database_nor_keys(site, broker, start_api):
    api, dags = start_api(), Dags(site)
    api.rest().put("/api/v1/variables/region", json={"value": "europe"})
    api.rest().put("/api/v1/connections/shop", json={"conn_type": "pg", "host": "db.test", "password": "hush-hush"})
    source = """
        @task
        def extract():
            shop = Connection.get("shop")
            print(Variable.get("region"), shop.host, shop.password)
            xcom_push("length", len(shop.password))
            return 1204

        @task
        def load(rows):
            return [rows, xcom_pull("extract"), xcom_pull("extract", "length")]

        with DAG("report"):
            load(extract())
        """
    dags.write("report.py", source)
    elsewhere = site.folder / "elsewhere"
    settings = {
        "AIRFLOW_HOME": str(elsewhere),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags.folder),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{api.server.url}/execution",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{elsewhere}/absent/shunter.db",
    }
    site.worker(name="far", env=settings, wait=False)
    dags.serve()
    loaded = dags.run("report")["load"]
    assert (loaded["worker"], loaded["result"]) == ("far@test", [1204, 1204, 9])
    assert api.rest("viewer").get("/api/v1/runs/1/log?task=extract").json()["text"] == "europe db.test *********\n"
    assert not {"shunter.db", "fernet_key", "jwt_secret"} & {path.name for path in elsewhere.rglob("*")}
