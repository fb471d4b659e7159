"""docker-compose.yml and the Dockerfile, without Docker."""

import json
import re
import subprocess

import httpx
import pytest

from tests.docs.test_examples import examples
from tests.harness import wait_until
from tests.harness.compose import Compose, compose_config, dockerfile
from tests.harness.dags import NAP, Dags
from tests.harness.site import ROOT


@pytest.fixture
def passwords(site):
    """Made as docs/deploy.md says."""
    (script,) = (text for _, _, text in examples(ROOT / "docs/deploy.md") if "> .env" in text)
    subprocess.run(["sh", "-ec", script], cwd=site.folder, check=True)
    return dict(line.split("=", 1) for line in (site.folder / ".env").read_text().split())


@pytest.fixture
def services(site, passwords):
    done = compose_config(site.folder)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_no_password_has_a_default(site, passwords):
    assert set(re.findall(r"\$\{(\w+)", (ROOT / "docker-compose.yml").read_text())) == passwords.keys()
    for missing in passwords:
        (site.folder / ".env").write_text("".join(f"{name}=x\n" for name in passwords if name != missing))
        done = compose_config(site.folder)
        assert (done.returncode != 0, missing in done.stderr) == (True, True)


def test_services_get_only_what_they_need(services, passwords):
    def known_to(name):
        return {key for key, password in passwords.items() if password in json.dumps(services[name])}

    for team in "ab":
        worker = services[f"worker-team-{team}"]
        assert known_to(f"worker-team-{team}") == {f"TEAM_{team.upper()}_REDIS_PASSWORD"}
        assert known_to(f"triggerer-team-{team}") == known_to("dag-processor") == {"POSTGRES_PASSWORD"}
        assert list(worker["networks"]) == [f"team-{team}"]
        assert not worker.keys() & {"container_name", "ports"}, "these would stop --scale"
    (database,) = {each["environment"].get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN") for each in services.values()} - {
        None
    }
    assert "//{POSTGRES_USER}:{POSTGRES_PASSWORD}@".format(**services["postgres"]["environment"]) in database
    for name, service in services.items():
        assert "stop_grace_period" in service, name
        assert not any(password in str(service["command"]) for password in passwords.values()), name
        for port in service.get("ports", ()):
            assert port["host_ip"] == "127.0.0.1", name
            assert str(port["target"]) in service["command"], name


def test_the_image_is_not_root_and_gets_all_that_it_copies():
    assert dockerfile("USER")[-1] not in ("root", "0")
    copied = {source for line in dockerfile("COPY") if "--from" not in line for source in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)


@pytest.mark.timeout(600)
def test_every_service_runs_with_its_own_command_and_environment(site, services, passwords, postgres, ledger):
    compose = Compose(site, services, postgres)
    compose.up(scale={"worker-team-a": 2})

    def url(service, path):
        return f"http://127.0.0.1:{compose.ports[service]}/{path}"

    def get(service, path, login=None):
        return httpx.get(url(service, path), auth=login, trust_env=False, timeout=30)

    def check_flower(team, count):
        flower, login = f"flower-team-{team}", (f"team_{team}", passwords[f"TEAM_{team.upper()}_FLOWER_PASSWORD"])
        assert get(flower, "api/workers").status_code == 401
        wait_until(lambda: len(get(flower, "api/workers?refresh=1", login).json()) == count, f"{flower}'s workers")

    assert "@worker-team-b-" in compose.run("run", "--team", "team_b", "--", "printenv", "SHUNTER_WORKER")
    found = json.loads(compose.run("status", "--json"))
    assert sorted(worker["team"] for worker in found["workers"]) == ["team_a", "team_a", "team_b"]
    assert found["problems"] == []
    check_flower("a", 2)
    check_flower("b", 1)
    assert get("metrics", "metrics").status_code == 401
    assert "\nshunter_up 1.0" in get("metrics", "metrics", ("prometheus", passwords["METRICS_PASSWORD"])).text

    (first_password,) = site.folder.glob("volumes/api-server/shunter/admin_password")
    login = {"username": "admin", "password": first_password.read_text().strip()}
    assert get("api-server", "api/v1/dags").status_code == 401
    assert httpx.post(url("api-server", "api/v1/token"), json=login, trust_env=False, timeout=60).status_code == 200

    Dags(site).write("nap.py", NAP, site.folder / "dags/team_b")
    wait_until(lambda: "nap" in compose.run("dags", "list"), "the Dag to be parsed", 60)
    assert "@worker-team-b-" in json.loads(compose.run("dags", "trigger", "nap", "--wait", "--json"))["result"]

    run = compose.start("shunter", ["run", "--team", "team_a", "--", "sh", "-c", ledger.held()])
    (start,) = ledger.wait_for_starts(1, 120)
    (busy,) = (each for each in compose.containers["worker-team-a"] if start.worker == f"shunter@{each.name}")
    busy.kill("SIGTERM")
    wait_until(lambda: not busy.ready(), "its health check to fail")
    ledger.open_gate()
    assert (run.wait(), busy.wait(), ledger.starts.total()) == (0, 0, 1)

    for containers in reversed(compose.containers.values()):
        for container in (each for each in containers if each.argv[0] == "shunter"):
            container.kill("SIGTERM")
            assert container.wait() == 0, container.logs()
    logs = "".join(process.logs() for process in site.processes)
    assert not any(password in logs for password in passwords.values())
