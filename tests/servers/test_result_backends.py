"""A separate Redis, PostgreSQL and SQLite as result backends."""

import os
import time
from contextlib import closing

import pytest
import sqlalchemy as sql
from celery import Celery

from shunter.broker_config.broker import Brokers
from shunter.broker_config.messages import result_record
from shunter.broker_config.results import open_results
from shunter.sdk import Outcome
from tests.harness import wait_until
from tests.harness.postgres import PostgresServer


def stock_app(url, **settings):
    return Celery(backend=url, set_as_current=False, changes=settings)


def store_of(site):
    return closing(open_results(Brokers(site.settings()).main()))


def records(*ids, state="success"):
    return [result_record(Outcome(each, state, "exit", "exit code 0")) for each in ids]


def test_stock_celery_reads_what_a_worker_wrote(site, broker, result_backend):
    site.worker()
    app = stock_app(result_backend)
    stock_client = Celery(broker=broker.url, set_as_current=False)
    sent = [
        stock_client.send_task("shunter.run", [{"format": 1, "task": task}], queue="default").id
        for task in (
            {"id": "good", "call": "tests.functions:add", "args": [1, 2]},
            {"id": "bad", "call": "tests.functions:divide", "args": [1, 0]},
        )
    ]
    good, bad = (app.AsyncResult(each) for each in sent)
    assert good.get(timeout=30)["result"] == 3
    with pytest.raises(Exception, match="ZeroDivisionError"):
        bad.get(timeout=30)
    assert (bad.state, "in divide" in bad.traceback) == ("FAILURE", True)
    assert not broker.client.keys("celery-task-meta-*")


def test_records_of_stock_workers_are_read(site, broker, result_backend):
    backend = stock_app(result_backend).backend
    backend.mark_as_done("done", {"n": 1})
    backend.mark_as_failure("failed", ValueError("no"), traceback="the traceback")
    backend.mark_as_started("started")
    with store_of(site) as store:
        found = store.read(["done", "failed", "started", "absent"])
    assert {name: each.status for name, each in found.items()} == {
        "done": "SUCCESS",
        "failed": "FAILURE",
        "started": "STARTED",
    }
    assert (found["done"].result, found["failed"].traceback) == ({"n": 1}, "the traceback")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickled_record_is_never_unpickled(site, broker, result_backend):
    app = stock_app(result_backend, result_serializer="pickle", accept_content=["pickle"])
    app.backend.store_result("pickled", MakesAFolder(site.folder / "unpickled"), "SUCCESS")
    with store_of(site) as store:
        found = store.read(["pickled"])["pickled"]
    assert (found.status, found.result) == ("SUCCESS" if result_backend.startswith("db+") else "UNREADABLE", None)
    assert not (site.folder / "unpickled").exists()


def test_thousands_of_records_take_few_statements_on_one_connection(site, broker, result_backend):
    ids = [f"task-{number}" for number in range(3000)]
    statements, connections = [], []
    listeners = [
        (sql.Engine, "before_cursor_execute", lambda *_: statements.append(1)),
        (sql.Pool, "connect", lambda *_: connections.append(1)),
    ]
    server = site.processes[-1].client
    with store_of(site) as store:
        store.check()
        before = server.info("stats")
        for listener in listeners:
            sql.event.listen(*listener)
        store.write(records(*ids, state="failed"))
        store.write(records(*ids))
        found = store.read(ids)
        for listener in listeners:
            sql.event.remove(*listener)
    assert {name: each.status for name, each in found.items()} == dict.fromkeys(ids, "SUCCESS")
    if result_backend.startswith("db+"):
        assert (0 < len(statements) < 50, connections) == (True, [])
    else:
        after = server.info("stats")
        assert after["total_connections_received"] == before["total_connections_received"]
        assert after["total_reads_processed"] - before["total_reads_processed"] < 1000


def test_our_records_go_after_their_retention_and_those_of_others_stay(site, broker, result_backend):
    site.set("celery", result_retention=2)
    stock_app(result_backend).backend.mark_as_done("theirs", 1)
    with store_of(site) as store:
        written = time.monotonic()
        store.write(records("good") + records("bad", state="failed"))
        wait_until(lambda: store.write(records("new")) or not store.read(["good", "bad"]), "the cleaning")
        assert time.monotonic() - written >= 2
        assert "theirs" in store.read(["theirs"])


def test_postgresql_is_away_for_30_s_while_10_tasks_end(site, broker, ledger):
    postgres = site.keep(PostgresServer())
    site.set("celery", result_backend=f"db+{postgres.new_database()}")
    worker = site.worker("-c", 10)
    run = site.start_run([ledger.held()] * 10)
    ledger.wait_for_starts(10)
    postgres.stop()
    back_at = time.monotonic() + 30
    ledger.open_gate()
    assert [row["state"] for row in run.finish().values()] == ["success"] * 10
    worker.wait_for("cannot use the result backend")
    time.sleep(max(0, back_at - time.monotonic()))
    postgres.start()
    postgres.wait_until_ready()
    engine = sql.create_engine(site.env["AIRFLOW__CELERY__RESULT_BACKEND"][3:], poolclass=sql.NullPool)
    with engine.connect() as connection:
        count = sql.text("SELECT count(*) FROM celery_taskmeta WHERE status = 'SUCCESS'")
        wait_until(lambda: connection.scalar(count) == 10, "the ten records")
    assert set(ledger.starts.values()) == {1}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("db+postgresql+psycopg://me:hunter2@127.0.0.1:{port}/x", '"me" does not exist'),
        ("db+postgresql+pg8000://me:hunter2@127.0.0.1:{port}/x", "Install the driver"),
        ("db+postgresql://me:hunter2@127.0.0.1:port/x", "not a database URL"),
        ("db+sqlite:////no/such/folder/x.db", "unable to open database file"),
    ],
)
def test_a_worker_refuses_a_backend_that_it_cannot_use(site, broker, postgres, url, cause):
    site.set("celery", result_backend=url.format(port=postgres.port))
    done = site.shunter("worker")
    assert (done.returncode, cause in done.stderr, "hunter2" in done.stderr) == (2, True, False), done.stderr
