"""Nothing grows without bound, and nothing goes before it has been read."""

from tests.faults.checks import records
from tests.harness import wait_until

LASTING = {"broker", "queues", "stats:default", "workers", "worker-info", "worker-turn"}


def test_after_a_run_redis_keeps_nothing_of_its_tasks_for_long(site, broker, celery_worker):
    site.run(["echo out", "exit 1", "head -c 500000 /dev/zero"] * 20, status=1)

    def lasting_keys():
        keys = [key.decode() for key in broker.client.keys("*") if not 0 <= broker.client.ttl(key) <= 60]
        return {key.removeprefix("shunter:1:") for key in keys if not key.startswith("_kombu")}

    wait_until(lambda: lasting_keys() <= LASTING, "the keys to go or to be given a minute to live")
    assert broker.client.hget("shunter:1:broker", "output") == b"0"
    wait_until(lambda: not list((site.home / "shunter" / "output").iterdir()), "the worker to delete its files")


def test_what_nobody_reads_is_kept_for_the_retention_and_no_longer(site, broker, ledger):
    site.set("celery", result_retention=5)
    site.worker()
    run = site.start_run([f"{ledger.held()}; echo unread"])
    ledger.wait_for_starts(1)
    run.kill()
    ledger.open_gate()
    wait_until(lambda: records(broker, "state") == ["done"], "the task to be settled")
    assert broker.client.keys("shunter:1:output:*")
    patterns = ("shunter:1:attempt:*", "shunter:1:output:*", "shunter:1:news:*", "celery-task-*")
    wait_until(lambda: not any(map(broker.client.keys, patterns)), "the retention to pass")


def test_old_runs_are_deleted(site):
    site.run(["echo old"])
    site.run(["echo recent"])
    site.query("UPDATE shunter_runs SET lease_until = lease_until - 31 * 86400 WHERE id = 1")
    site.run(["sleep 0.5"])
    for table in ("tasks", "attempts", "output"):
        kept = {run for (run,) in site.query(f"SELECT run_id FROM shunter_{table}")}
        assert kept - {3} == {2}
