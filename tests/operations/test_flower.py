"""Flower over HTTP. tests/browser has its pages."""

import psutil
import pytest

from tests.harness import wait_until
from tests.harness.flower import start_flower

WORKER = "worker@test"


def workers(flower, **options):
    return flower.get("api/workers?refresh=1", **options).json()


def test_its_controls_work_on_a_worker_that_starts_later(site, broker, ledger):
    flower = start_flower(site)
    worker = site.worker("-c", 1, name="worker")
    wait_until(lambda: WORKER in flower.get("api/workers").json(), "Flower to find the worker")
    tasks = [ledger.held(), ledger.held(), {"command": ledger.command(), "queue": "other"}]
    run = site.start_run([*tasks, {"command": ledger.command(), "queue": "nobody"}])
    ledger.wait_for_starts(1)

    def queues():
        rows = flower.get("api/queues/length").json()["active_queues"]
        return {row["name"]: (row["messages"], row["messages_unacknowledged"], row["consumers"]) for row in rows}

    wait_until(lambda: queues() == {"default": (1, 1, 1), "other": (1, 0, 0), "nobody": (1, 0, 0)}, "queue lengths")
    assert flower.post(f"api/worker/pool/grow/{WORKER}", data={"n": 2}).status_code == 200
    ledger.wait_for_starts(2)
    assert flower.post(f"api/worker/queue/add-consumer/{WORKER}", data={"queue": "other"}).status_code == 200
    ledger.wait_for_ends(1)
    assert flower.post(f"api/worker/pool/shrink/{WORKER}", data={"n": 1}).status_code == 200
    wait_until(lambda: workers(flower)[WORKER]["stats"]["pool"]["max-concurrency"] == 2, "two slots")

    running = next(uuid for uuid, task in flower.get("api/tasks").json().items() if "task 1," in task["args"])
    flower.post(f"api/task/revoke/{running}", data={"terminate": "true"})
    flower.post(f"api/task/revoke/{running.removesuffix('-1-1')}-4-1")
    wait_until(lambda: {"1", "4"} <= run.results().keys(), "both to end")
    assert flower.post(f"api/worker/shutdown/{WORKER}").status_code == 200
    worker.wait_for("draining")
    ledger.open_gate()
    states = {name: row["state"] for name, row in run.finish(status=1).items()}
    assert states == {"1": "cancelled", "2": "success", "3": "success", "4": "cancelled"}
    assert "4" not in ledger.starts
    assert worker.wait() == 0
    assert [row["hostname"] for row in flower.get("workers?json=1").json()["data"]] == [WORKER]
    flower.kill("SIGTERM")
    assert flower.wait() == 0


def test_no_secret_shows_on_a_page_in_a_log_or_in_arguments(site):
    site.use_celery(site.redis(password="redis-sesame").url)
    flower = start_flower(site, "-A", "ann:flower-sesame", "--url-prefix", "/team/flower")
    login = {"auth": ("ann", "flower-sesame")}
    worker = site.worker(name="worker")
    wait_until(lambda: WORKER in workers(flower, **login), "the worker")
    site.run([{"command": "KEY=argument-sesame false", "env": {"TOKEN": "task-sesame"}}], status=1)
    (uuid,) = wait_until(lambda: flower.get("api/tasks?state=FAILURE", **login).json(), "the task")

    assert flower.url.endswith("/team/flower/")
    pages = ["", "broker", "tasks", "metrics", "api/workers", "api/tasks", f"worker/{WORKER}", f"task/{uuid}"]
    for path in [*pages, f"api/task/result/{uuid}"]:
        page = flower.get(path, **login)
        assert page.status_code == 200, path
        assert "sesame" not in page.text, path
        assert flower.get(path).status_code == 401, path
    assert flower.get("", auth=("ann", "wrong")).status_code == 401
    assert flower.get("healthcheck").status_code == 200
    for process in (flower, worker):
        arguments = [word for each in (psutil.Process(process.pid), *process.descendants()) for word in each.cmdline()]
        assert "sesame" not in process.logs() + " ".join(arguments)


def test_without_a_password_it_serves_only_its_own_pages_on_loopback(site, broker):
    flower = start_flower(site)
    listening = [each.laddr.ip for each in psutil.Process(flower.pid).net_connections() if each.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    assert "access-control-allow-origin" not in flower.get("api/tasks").headers
    assert flower.get("api/tasks", headers={"Host": "elsewhere.test"}).status_code == 403
    assert flower.post("api/task/revoke/x", headers={"Origin": "http://elsewhere.test"}).status_code == 403
    assert flower.post("api/task/revoke/x", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert flower.post("api/task/send-task/shunter.run", json={"args": []}).status_code == 404

    taken = site.shunter("flower", "--port", flower.url.split(":")[2].strip("/"))
    assert (taken.returncode, "Give another port" in taken.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--hostname", "0.0.0.0"], "AIRFLOW__CELERY__FLOWER_BASIC_AUTH"),
        (["-A", "sesame"], "expected user:password"),
        (["--port", "70000"], "from 0 to 65535"),
    ],
)
def test_it_refuses_bad_flags(site, broker, arguments, advice):
    done = site.shunter("flower", *arguments)
    assert done.returncode == 2
    assert advice in done.stderr
    assert "sesame" not in done.stderr
