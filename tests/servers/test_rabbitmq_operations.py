"""The operators' commands on RabbitMQ."""

import json

import kombu
import pytest

from tests.harness import wait_until
from tests.teams.support import add_teams


def says(site, command, *phrases):
    """Workers are known only by their heartbeats, which a busy machine can delay."""
    printed = [""]

    def ask():
        done = site.shunter(*command.split())
        printed[0] = " ".join((done.stdout + done.stderr).split())
        return all(phrase in printed[0] for phrase in phrases)

    try:
        wait_until(ask, f"`{command}` to say {phrases}", 40)
    finally:
        print(printed[0])


def test_a_live_run_is_shown_explained_followed_and_cancelled(site, rabbitmq, queue, ledger):
    worker = site.worker("-c", 1, name="only")
    run = site.start_run([f"echo early; {ledger.held()}"] * 3)
    ledger.wait_for_starts(1)

    def counts():
        queues = json.loads(site.shunter("status", "--json").stdout)["queues"]
        return [(each["name"], each["waiting"], each["running"], each["workers"]) for each in queues]

    wait_until(lambda: counts() == [(queue, 2, 1, ["only@test"])], "the counts")
    says(site, "why last", "has been running on only@test", "at most 1 ahead", "all its slots are busy")
    says(site, "logs last 1", "early")
    assert site.shunter("health").stdout == "only@test: ok\n"
    for command, remedy in [(("pause",), "workers remove-queue"), (("purge", "--yes"), "shunter cancel")]:
        done = site.shunter("queues", *command, queue)
        assert (done.returncode, remedy in done.stderr) == (2, True), done.stderr
    worker.kill("SIGTERM")
    says(site, "why last 2", "only@test is draining")
    assert site.shunter("cancel", "last").returncode == 0
    assert [row["state"] for row in run.finish(1).values()] == ["cancelled"] * 3
    assert (worker.wait(), ledger.starts) == (0, {"1": 1})


def test_a_run_with_no_owner_is_read_from_the_result_backend(site, rabbitmq, ledger):
    site.set("celery_broker_transport_options", visibility_timeout=6)
    worker = site.worker("-c", 2, name="only")
    run = site.start_run([f"echo before; {ledger.held()}; echo after; exit 3", ledger.command("sleep 300")])
    ledger.wait_for_starts(2)
    run.kill()
    ledger.open_gate()
    followed = site.shunter("logs", "-f", "last", "1")
    assert followed.stdout == "before\nafter\n", followed.stderr
    says(site, "why last 1", "has ended on only@test (exit code 3)")
    worker.kill()
    says(site, "why last 2", "lost its worker", "no worker takes tasks")
    assert site.shunter("cancel", "last").returncode == 0
    says(site, "why last", "failed on only@test: exit code 3", "task 2 was cancelled")


def test_a_result_backend_that_is_away_is_named(site, rabbitmq, ledger):
    backend = site.redis()
    site.set("celery", result_backend=backend.url)
    site.worker()
    site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    backend.kill()
    for command in ("status", "why last", "health"):
        says(site, command, f"cannot use Redis at {backend.url}")


@pytest.mark.parametrize("dies", [False, True])
def test_a_drain_that_waits_tells_leaving_from_dying(site, rabbitmq, ledger, dies):
    site.set("celery_broker_transport_options", visibility_timeout=8)
    worker = site.worker(name="only")
    site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    drain = site.spawn("workers", "drain", "only", "--wait")
    worker.wait_for("draining")
    says(site, "workers list", "draining")
    worker.kill() if dies else ledger.open_gate()
    assert (drain.wait(), "only@test died or was cut off" in drain.stderr()) == (int(dies), dies), drain.stderr()


def test_a_team_cannot_list_what_another_set_aside(site, rabbitmq, queue):
    add_teams(site, red=rabbitmq.url, blue=rabbitmq.url)
    for team in ("red", "blue"):
        site.set("celery", team, result_backend=f"db+sqlite:///{site.folder}/{team}.db")
        site.set("operators", team, default_queue=queue)
    site.worker("--team", "red")
    with kombu.Connection(rabbitmq.url) as connection:
        connection.Producer().publish("red's own", routing_key=queue)
    says(site, "queues set-aside --team red --messages", "red's own")
    assert json.loads(site.shunter("queues", "set-aside", "--team", "blue", "--json").stdout) == []


def test_a_result_backend_that_evicts_is_refused(site, rabbitmq):
    backend = site.redis("--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru")
    site.set("celery", result_backend=backend.url)
    done = site.shunter("worker")
    assert (done.returncode, "Set maxmemory-policy to noeviction" in done.stderr) == (2, True), done.stderr
