"""`workers`, `health`, and a worker's options for scaling down."""

import json

from tests.harness import wait_until
from tests.teams.support import add_teams, refusal


def test_drain_loses_no_work(site, broker, ledger, status):
    old = site.worker("-c", 1, name="old")
    run = site.start_run([ledger.held(), ledger.command()])
    ledger.wait_for_starts(1)
    drain = site.spawn("workers", "drain", "old", "--wait")
    wait_until(lambda: status()["workers"]["old@test"]["state"] == "draining", "the worker to drain")
    assert "old@test is draining" in site.shunter("why", "last", 2).stdout
    assert drain.status == "running"
    ledger.open_gate()
    assert (drain.wait(), old.wait()) == (0, 0)
    site.worker(name="new")
    assert [row["worker"] for row in run.finish().values()] == ["old@test", "new@test"]
    assert list(status()["workers"]) == ["new@test"]


def test_shutdown_and_the_drain_deadline_hand_tasks_back(site, broker, ledger):
    site.set("celery", max_redeliveries=1)
    first = site.worker(name="first")
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    done = site.shunter("workers", "shutdown", "*@test", "--json")
    assert json.loads(done.stdout) == [{"worker": "first@test", "ok": True, "message": "stopping now"}]
    assert first.wait() == 0
    second = site.worker("--drain-timeout", "1s", name="second")
    ledger.wait_for_starts(2)
    second.kill("SIGTERM")
    assert second.wait() == 0
    ledger.open_gate()
    third = site.worker("--idle-timeout", "1s", name="third")
    assert (run.finish()["1"]["worker"], run.results()["1"]["attempts"]) == ("third@test", 1)
    assert third.wait() == 0
    assert ledger.ends == {"1": 1}


def test_queues_are_added_and_removed_within_a_team(site, two_teams, status):
    site.worker("--team", "team_a", name="a")
    site.worker("--team", "team_b", name="b")
    run = site.start_run(["true"], "--team", "team_a", "-q", "gpu")
    assert "add --team team_a." in site.shunter("workers", "add-queue", "gpu", "a").stderr
    assert "has no worker 'a'" in site.shunter("workers", "add-queue", "gpu", "a", "--team", "team_b").stderr
    assert "either workers' names or --all" in site.shunter("workers", "drain", "--team", "team_a").stderr
    assert site.shunter("workers", "add-queue", "gpu", "--all", "--team", "team_a").returncode == 0
    run.finish()
    assert site.shunter("workers", "remove-queue", "default", "a@test", "--team", "team_a").returncode == 0
    expected = {"a@test": ["gpu"], "b@test": ["default"]}
    wait_until(lambda: {name: row["queues"] for name, row in status()["workers"].items()} == expected, "the change")


def test_a_worker_below_its_memory_floor_takes_nothing(site, broker, ledger, status):
    site.worker("--min-free-memory", "1000000GiB", name="tight")
    site.start_run([ledger.command()])
    wait_until(lambda: (status()["queues"]["default"]["oldest_wait"] or 0) > 1.5, "the task to have waited")
    assert "tight@test is low on memory" in site.shunter("why", "last").stdout
    assert not ledger.starts
    assert "expected bytes, or a size" in site.shunter("worker", "--min-free-memory", "lots").stderr


def test_health_fails_when_the_worker_cannot_consume(site, broker):
    def health(*arguments):
        done = site.shunter("health", *arguments)
        return done.returncode, done.stdout

    assert health()[0] == 1
    worker = site.worker(name="w")
    wait_until(lambda: health() == (0, "w@test: ok\n"), "the first heartbeat")
    broker.freeze()
    wait_until(lambda: health()[0] == 1, "the worker to notice")
    assert "w@test: cannot take tasks: cannot use Redis" in health()[1]
    assert health("--live")[0] == 0
    broker.thaw()
    wait_until(lambda: health()[0] == 0, "the worker to reconnect")

    worker.freeze()
    (record,) = (site.home / "shunter" / "workers").iterdir()
    seen = json.loads(record.read_text())
    record.write_text(json.dumps(seen | {"at": seen["at"] - 60}))
    assert health("--live")[1].startswith("w@test: stuck")
    worker.kill()
    assert json.loads(health("--json")[1]) == {"healthy": False, "workers": []}


def test_json_logs(site, broker):
    site.set("shunter", log_format="json")
    worker = site.worker(name="w")
    site.run(["exit 3"], status=1)
    worker.wait_for("exit code 3")
    entries = [json.loads(line) for line in worker.stderr().splitlines()]
    assert {(entry["level"], entry["logger"]) for entry in entries} == {("info", "shunter.worker")}
    assert entries[-1]["message"] == "run 1, task 1, attempt 1: exit code 3"


def test_an_order_spares_another_teams_worker_of_the_same_name(site, ledger):
    shared = site.redis().url
    add_teams(site, "LocalExecutor;red=CeleryExecutor;blue=CeleryExecutor", red=shared, blue=shared)
    red, blue = (site.worker("--team", team, "-q", team, "-H", "twin@test") for team in ("red", "blue"))
    done = site.shunter("workers", "shutdown", "--all", "--team", "red", "--json")
    assert json.loads(done.stdout) == [{"worker": "twin@test", "ok": True, "message": "stopping now"}]
    assert red.wait() == 0
    site.run(["true"], "--team", "blue", "-q", "blue")
    assert "draining" not in blue.stderr()
    assert "is the team blue's" in refusal(site, "cancel", "last")
