"""`airflow celery`, with no stock provider installed."""

import json
import time
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from tests.airflow.stack import AIRFLOW, SHUNTER, STOCK, bundle, fetch, setting, wait_until
from tests.harness import free_port
from tests.harness.processes import is_alive


def with_broker(home):
    broker = home.redis()
    home.env |= setting("celery", broker_url=broker.url, result_backend=broker.url)
    # Airflow logs each command to its database, and goes on without one.
    home.env |= setting("logging", logging_level="ERROR", celery_logging_level="INFO")


def celery(home, *arguments, **options):
    return home.airflow("celery", *arguments, **options)


def test_a_worker_is_started_listed_steered_and_shut_down(home):
    with_broker(home)
    flags = ["-q", "a,b", "-a", "3,1", "-H", "one@test", "-s", "--without-mingle", "--without-gossip"]
    worker = home.spawn("worker", [*AIRFLOW, "celery", "worker", *flags], setting("celery", pool="gevent"))
    home.ready(worker, "one@test ready: 3 slot(s) for a, b")
    assert "[celery] pool has no effect" in worker.logs()

    def listed():
        return json.loads(celery(home, "list-workers", "-o", "json").stdout.splitlines()[-1])

    celery(home, "add-queue", "-H", "one@test", "-q", "c")
    celery(home, "remove-queue", "-H", "one@test", "-q", "a")
    assert listed() == [{"worker_name": "one@test", "queues": ["b", "c"]}]
    celery(home, "remove-all-queues", "-H", "one@test")
    assert listed() == [{"worker_name": "one@test", "queues": []}]
    assert "Did you mean 'one@test'?" in celery(home, "shutdown-worker", "-H", "one@tset", status=2).stderr
    celery(home, "shutdown-worker", "-H", "one@test")
    assert worker.wait() == 0


def test_a_daemon_is_stopped_through_its_pid_file(home):
    with_broker(home)
    log, pid_file = home.folder / "worker.log", home.home / "airflow-worker.pid"
    try:
        celery(home, "worker", "-D", "-s", "-l", log)
        wait_until(lambda: log.exists() and " ready: " in log.read_text(), "the daemon to start")
        pid = int(pid_file.read_text())
        celery(home, "stop")
        wait_until(lambda: not is_alive(pid), "the daemon to stop")
    finally:
        with suppress(OSError, ValueError, psutil.NoSuchProcess):
            psutil.Process(int(pid_file.read_text())).kill()
    assert " stopped" in log.read_text()


def test_flower_shows_the_workers(home):
    with_broker(home)
    port = free_port()
    flower = home.spawn("flower", [*AIRFLOW, "celery", "flower", "-p", port, "-A", "me:secret", "-u", "/flower"])
    worker = home.worker("-H", "one@test", "--idle-timeout", "1h")
    url = f"http://127.0.0.1:{port}/flower/api/workers?refresh=1"

    def shown():
        assert flower.status == "running"
        with suppress(OSError):
            return "one@test" in fetch(url, headers={"Authorization": f"Basic {b64encode(b'me:secret').decode()}"})[1]

    wait_until(shown, "Flower to show the worker")
    assert fetch(url)[0] == 401
    celery(home, "shutdown-all-workers", "-y")
    assert worker.wait() == 0


def test_beside_the_stock_provider_its_commands_stand(home):
    assert "Always so" not in celery(home, "worker", "--help", env=STOCK).stdout


def test_shunters_own_flags_and_log_format_apply(home):
    with_broker(home)
    done = home.call(
        [*SHUNTER, "worker", "--airflow", "-s", "--idle-timeout", 1], setting("shunter", log_format="json")
    )
    assert json.loads(done.stderr.splitlines()[-1])["message"].endswith(" stopped")


def test_stale_bundle_versions_are_removed(home):
    with_broker(home)
    storage = home.folder / "bundles"
    (storage / "_tracking" / "main").mkdir(parents=True)
    for version, used in {"old": 0, "new": time.time()}.items():
        (storage / "main" / "versions" / version).mkdir(parents=True)
        (storage / "_tracking" / "main" / version).write_text(datetime.fromtimestamp(used, UTC).isoformat())
    (home.home / "config" / "versioned.py").write_text(
        "from airflow.dag_processing.bundles.local import LocalDagBundle\n"
        "class Bundle(LocalDagBundle):\n    supports_versioning = True\n"
    )
    bundles = json.dumps([bundle("main", home.folder) | {"classpath": "versioned.Bundle"}])
    env = setting("dag_processor", dag_bundle_storage_path=storage, dag_bundle_config_list=bundles)
    home.worker(
        env=env | setting("dag_processor", stale_bundle_cleanup_interval=1, stale_bundle_cleanup_min_versions=0)
    )
    wait_until(lambda: not (storage / "_tracking" / "main" / "old").exists(), "the old version to be removed")
    assert [path.name for path in (storage / "main" / "versions").iterdir()] == ["new"]
