"""`shunter teams` and `shunter config`."""

import json

import pytest

from tests.teams.support import add_teams, refusal


def listed(site):
    return [row["name"] for row in json.loads(site.shunter("teams", "list", "--json").stdout)]


def check(site, status):
    done = site.shunter("config", "check", "--json")
    assert done.returncode == status, done.stdout + done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    return [f"{row['level']} {row['team']}: {row['message']}" for row in json.loads(done.stdout)]


def has(findings, *parts):
    return any(all(part in finding for part in parts) for finding in findings)


def test_teams_are_created_listed_and_deleted(site):
    assert "teams are off" in site.shunter("teams", "create", "web", "mail").stderr
    assert "already exists" in site.shunter("teams", "create", "web").stderr
    assert "Did you mean 'data_eng'?" in refusal(site, "teams", "create", "sound", "Data Eng")
    assert site.shunter("teams", "list").stdout == "mail\nweb\n"
    assert "Did you mean 'mail'?" in refusal(site, "teams", "delete", "mial")
    assert site.shunter("teams", "delete", "mail").returncode == 0
    assert listed(site) == ["web"]


def test_a_team_can_be_created_after_the_line_has_named_it(site):
    site.set("core", multi_team=True, executor="LocalExecutor;web=LocalExecutor")
    assert "shunter teams create web" in refusal(site, "run", "--", "true")
    site.shunter("teams", "create", "web")
    assert site.run(["true"], "--team", "web")["1"]["team"] == "web"


def test_a_team_in_use_is_not_deleted_and_each_use_is_named(site, ledger):
    add_teams(site, web=None)
    run = site.start_run([ledger.held()], "--team", "web")
    ledger.wait_for_starts(1, 90)
    site.shunter("variables", "set", "--team", "web", "key", "value")
    site.shunter("users", "create", "ann", "--role", "viewer", "--team", "web")
    bundle = {"name": "pages", "classpath": "shunter.bundles.LocalBundle", "team_name": "web"}
    uses = {
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor;web=LocalExecutor",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle]),
    }
    message = refusal(site, "teams", "delete", "web", env=uses)
    assert has(
        [message], "its block from [core] executor", "its bundle 'pages'", "unfinished runs (1)", "its variables"
    )
    assert "its users" in message
    assert listed(site) == ["web"]
    ledger.open_gate()
    run.finish()
    site.shunter("variables", "delete", "--team", "web", "key")
    site.shunter("users", "delete", "ann")
    assert site.shunter("teams", "delete", "web").returncode == 0


def test_get_value_prints_what_a_scope_sees(site):
    def value(*arguments):
        return site.shunter("config", "get-value", *arguments).stdout

    assert value("core", "executor") == "LocalExecutor\n"
    add_teams(site, web=None)
    site.set("celery", worker_concurrency=32)
    assert value("celery", "worker_concurrency") == "32\n"
    assert value("celery", "worker_concurrency", "--team", "web") == "16\n"
    assert "Did you mean 'core parallelism'?" in refusal(site, "config", "get-value", "core", "paralelism")


def test_list_gives_each_source_and_masks_secrets(site):
    path = site.home / "airflow.cfg"
    path.write_text(
        "[core]\nmulti_team = True\nfernet_key_cmd = echo hunter2\n"
        "[web=celery]\nbroker_url = redis://:hunter2@web/0\nresult_backend_cmd = echo hunter2\n"
        '[web=celery_broker_transport_options]\nsentinel_kwargs = {"password": "hunter2"}\nother = hunter2\n'
    )
    site.set("celery", "web", worker_concurrency="many")
    text, done = (site.shunter("config", "list", "--team", "web", *flags) for flags in ([], ["--json"]))
    assert "hunter2" not in text.stdout + text.stderr + done.stdout
    assert "result_backend_cmd in [web=celery]" in text.stderr
    rows = {row["key"]: row for row in json.loads(done.stdout)}
    assert (rows["broker_url"]["value"], rows["broker_url"]["source"]) == (
        "redis://:***@web/0",
        f"[web=celery] of {path}",
    )
    assert rows["worker_concurrency"]["source"] == "$AIRFLOW__WEB___CELERY__WORKER_CONCURRENCY"
    assert "expected a whole number" in rows["worker_concurrency"]["problem"]
    assert (rows["parallelism"]["value"], rows["parallelism"]["source"]) == ("32", "default")


def test_check_reaches_every_scopes_brokers_and_result_backend(site):
    servers = main, web, gpu, results = [site.redis(password="hunter2") for _ in range(4)]
    site.use_celery(main.url)
    add_teams(site, "CeleryExecutor;web=CeleryExecutor", web=web.url, mail=None)
    site.set("celery_queue_brokers", "web", gpu=gpu.url)
    site.set("celery", result_backend=results.url)
    findings = check(site, 0)
    for server, scope in zip(servers, (None, "web", "web", None), strict=True):
        assert has(findings, f"ok {scope}: ", f":{server.port}/0 answers")
    assert has(findings, "ok mail: its tasks run on the global CeleryExecutor")

    gpu.kill()
    results.kill()
    findings = check(site, 1)
    assert has(findings, "unreachable web: ", f":{gpu.port}/")
    assert has(findings, "unreachable None: ", f":{results.port}/")
    assert has(findings, "ok web: ", f":{web.port}/")


def test_check_reports_every_mistake_at_once(site):
    server = site.redis(password="hunter2")
    line = "LocalExecutor;a=CeleryExecutor;b=CeleryExecutor;c=CeleryExecutor;absent=LocalExecutor"
    add_teams(site, line, a=server.url, b=server.url, c=None, d=f"{server.url[:-1]}1")
    site.env |= {"AIRFLOW__C__CELERY__BROKER_URL": server.url, "CELERY_BROKER_URL": server.url}
    bundle = {"name": "pages", "classpath": "shunter.bundles.LocalBundle", "team_name": "gone"}
    site.set("dag_processor", dag_bundle_config_list=json.dumps([bundle]))
    site.set("celery", "a", result_backend_secret="results")
    findings = check(site, 2)
    assert has(findings, "error None: [core] executor", "no team 'absent'")
    assert has(findings, "error None: ", "the bundle 'pages'", "no team 'gone'")
    assert has(findings, "error None: $AIRFLOW__C__CELERY__BROKER_URL", "three underscores")
    assert has(findings, "warning None: $CELERY_BROKER_URL")
    assert has(findings, "warning a: ", "RESULT_BACKEND_SECRET is skipped")
    assert has(findings, "error b: ", "same default queue", "the team 'a'")
    assert has(findings, "error c: ", "no broker_url")
    assert has(findings, "warning d: ", "Add `d=CeleryExecutor`")


@pytest.mark.parametrize("line", ["web=CeleryExecutor", "LocalExecutor;web=LocalExecutor"])
def test_check_refuses_a_broken_line(site, line):
    site.set("core", executor=line)
    assert has(check(site, 2), "error None: [core] executor in $AIRFLOW__CORE__EXECUTOR", "web")
