"""RabbitMQ as the broker, in ordinary use."""

import json
import struct

import amqp
import pytest
import sqlalchemy as sql
from celery import Celery

from shunter.executor import CeleryExecutor
from tests.executor.contract import Driver
from tests.harness import free_port, wait_until
from tests.servers.certificates import Certificates
from tests.servers.checks import everything_connects, refused
from tests.servers.rabbitmq import PASSWORD


def test_a_run_gets_its_output_and_stock_celery_its_result(site, rabbitmq, result_backend, queue):
    site.worker()
    rows = site.run([{"id": "big", "command": "seq 100000"}, {"id": "sum", "command": "echo 3", "after": ["big"]}])
    assert (rows["big"]["stdout"].split()[-1], rows["sum"]["stdout"]) == ("100000", "3\n")
    app = Celery(broker=rabbitmq.url, backend=result_backend, set_as_current=False)
    app.conf.task_queue_max_priority = 3
    task = {"id": "add", "call": "tests.functions:add", "args": [1, 2]}
    assert app.send_task("shunter.run", [{"format": 1, "task": task}], queue=queue).get(30)["result"] == 3


def test_a_worker_takes_only_what_it_has_slots_for_and_acknowledges_late(site, rabbitmq, queue, ledger):
    worker = site.worker("-c", 2)
    run = site.start_run([ledger.held()] * 5)
    ledger.wait_for_starts(2)
    wait_until(lambda: rabbitmq.waiting(queue) == 3, "three to be left")
    run.kill()
    worker.kill()
    wait_until(lambda: rabbitmq.waiting(queue) == 5, "the two to come back")


def test_higher_priorities_go_first_and_ties_in_order(site, rabbitmq, queue, ledger):
    priorities = {"low": -1, "plain-1": 0, "top": 10, "plain-2": 0, "high": 1}
    with CeleryExecutor(site.settings()) as executor:
        for name, priority in priorities.items():
            Driver(executor).submit(ledger.command(), id=name, priority=priority)
        wait_until(lambda: rabbitmq.waiting(queue) == 5, "five messages")
        site.worker("-c", 1)
        assert [line.task for line in ledger.wait_for_starts(5)] == ["top", "high", "plain-1", "plain-2", "low"]


@pytest.mark.parametrize("arguments", [{}, {"x-queue-type": "quorum"}], ids=["classic", "quorum"])
def test_a_queue_that_exists_is_used_as_it_is(site, rabbitmq, queue, arguments):
    with rabbitmq.channel() as channel:
        channel.queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)
    site.worker("-c", 2)
    assert len(site.run(["true"] * 10)) == 10


def test_without_priorities_stock_celery_can_declare_the_same_queue(site, rabbitmq, queue, ledger):
    site.set("celery", rabbitmq_priorities=False)
    site.worker()
    task = {"id": "stock", "command": ledger.command()}
    Celery(broker=rabbitmq.url, set_as_current=False).send_task(
        "shunter.run", [{"format": 1, "task": task}], queue=queue
    )
    ledger.wait_for_ends(1)


def test_one_slot_serves_several_queues(site, rabbitmq, queue, ledger):
    queues = [f"{queue}-{number}" for number in range(3)]
    site.worker("-c", 1, "-q", ",".join(queues))
    assert len(site.run([{"command": ledger.command(), "queue": name} for name in queues * 5])) == 15
    assert [line.split()[0] for line in ledger.path.read_text().splitlines()] == ["start", "end"] * 15


def test_a_cancel_holds_while_no_worker_is_up(site, rabbitmq, result_backend, queue, ledger):
    with CeleryExecutor(site.settings()) as executor:
        driver = Driver(executor)
        attempt = driver.submit(ledger.command())
        wait_until(lambda: rabbitmq.waiting(queue) == 1, "its message")
        executor.cancel([attempt])
        assert driver.outcome(attempt).state == "cancelled"
    site.worker("-c", 1)
    site.run(["true"])
    assert (ledger.starts, rabbitmq.waiting(queue)) == ({}, 0)


def test_a_resumed_run_adopts_what_waits_runs_and_has_ended(site, rabbitmq, result_backend, ledger):
    site.worker("-c", 2)
    first = site.start_run([f"echo before; {ledger.held()}; echo after"] * 2 + [ledger.command("sleep 1")] * 8)
    ledger.wait_for_starts(2)
    first.kill()
    ledger.open_gate()
    ledger.wait_for_ends(2)
    rows = site.spawn("resume", "last", "--json").finish()
    assert (len(rows), rows["1"]["stdout"]) == (10, "before\nafter\n")
    assert ledger.starts == {str(number): 1 for number in range(1, 11)}


class TimedInMilliseconds(amqp.Message):
    """Some clients write this header, and py-amqp can neither write nor read it."""

    def _serialize_properties(self):
        table = b"\x04sentT" + struct.pack(">Q", 1_700_000_000_000)
        return struct.pack(">HI", 0x2000, len(table)) + table


def test_messages_that_cannot_run_are_set_aside_with_the_reason(site, rabbitmq, queue):
    site.worker()
    bad = {
        b"\xff not a task": ({}, "expected a Celery message"),
        b"": ({"id": 7}, "expected a Celery message"),
        b"[[], {}, {}]": ({"id": "other", "task": "other.task"}, "found 'other.task'"),
        b"{broken": ({"id": "broken", "task": "shunter.run"}, "Expected `array`"),
    }
    with rabbitmq.channel() as channel:
        for body, (headers, _) in bad.items():
            message = amqp.Message(body, application_headers=headers, content_encoding="no-such-encoding")
            channel.basic_publish(message, routing_key=queue)
        channel.basic_publish(TimedInMilliseconds(b"timed"), routing_key=queue)
    site.run(["true"])
    wait_until(lambda: rabbitmq.waiting(f"shunter.1.set-aside.{queue}") == 5, "five to be set aside")
    reasons = {body.decode(errors="backslashreplace"): reason for body, (_, reason) in bad.items()}
    for row in json.loads(site.shunter("queues", "set-aside", "--messages").stdout):
        assert reasons.pop(row["message"], "expected a Celery message") in row["reason"]
    assert (reasons, rabbitmq.waiting(queue)) == ({}, 0)
    wait_until(lambda: "5 messages" in site.shunter("status").stdout, "status to count them")


def logbook_contents(site, url):
    if url.startswith("redis"):
        [server] = [each for each in site.processes if each.name == "redis"]
        return [key.decode().split(":", 2)[2] for key in server.client.scan_iter("shunter:*")]
    names = "SELECT 'logbook:' || name FROM shunter_logbook UNION SELECT 'logbook-output:' FROM shunter_logbook_output"
    with sql.create_engine(url.removeprefix("db+"), poolclass=sql.NullPool).connect() as connection:
        return connection.scalars(sql.text(names)).all()


def test_what_a_dead_run_leaves_goes_after_its_retention(site, rabbitmq, result_backend, queue, ledger):
    site.set("celery", result_retention=4)
    site.set("celery_broker_transport_options", visibility_timeout=6)
    site.worker()
    with rabbitmq.channel() as channel:
        channel.basic_publish(amqp.Message(b"not a task"), routing_key=queue)
    queues = (f"{queue}-unserved", f"shunter.1.set-aside.{queue}")
    wait_until(lambda: rabbitmq.waiting(queues[1]), "a message to be set aside")
    run = site.start_run([f"{ledger.held()}; echo unread", {"command": "true", "queue": queues[0]}])
    ledger.wait_for_starts(1)
    wait_until(lambda: rabbitmq.waiting(queues[0]), "a message to wait")
    run.kill()
    ledger.open_gate()

    def kinds():
        return sorted(name.rpartition(":")[0] for name in logbook_contents(site, result_backend))

    wait_until(lambda: {"logbook-output", "logbook:attempt"} <= set(kinds()), "unread output")
    wait_until(lambda: kinds() == ["logbook:worker"], "only the live worker's lease to be left", 60)
    assert [rabbitmq.waiting(name) for name in queues] == [0, 0]


def test_two_teams_cannot_share_a_queue(site, rabbitmq, queue):
    site.set("core", multi_team=True)
    for team in ("red", "blue"):
        site.set("celery", team, broker_url=rabbitmq.url, result_backend=f"db+sqlite:///{site.folder}/{team}.db")
    site.worker("--team", "red", "-q", queue)
    done = site.shunter("worker", "--team", "blue", "-q", queue)
    assert (done.returncode, "in use by another team" in done.stderr) == (2, True), done.stderr
    with CeleryExecutor(site.settings().for_team("blue")) as executor:
        outcome = Driver(executor).run("true", queue=queue)
    assert (outcome.cause, "in use by another team" in outcome.reason) == ("not_started", True)


@pytest.mark.parametrize(("name", "cause"), [("q" * 250, "allows a name of"), ("amq.mine", "reserved prefix")])
def test_a_name_that_rabbitmq_cannot_take_is_refused(site, rabbitmq, name, cause):
    done = site.shunter("run", "-q", name, "--", "true")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_worker_with_another_result_backend_is_reported(site, rabbitmq):
    site.worker(env={"AIRFLOW__CELERY__RESULT_BACKEND": f"db+sqlite:///{site.folder}/other.db"})
    assert "has another result_backend" in site.run(["true"], status=1)["1"]["reason"]


def test_a_queue_with_no_worker_is_named(site, rabbitmq, queue):
    site.start_run(["true"]).wait_for(f"no worker takes tasks from the queue '{queue}'")


def test_mutual_tls_and_a_first_address_that_is_down(site, rabbitmq):
    tls = rabbitmq.certificates
    urls = ";".join(rabbitmq.url_at(port, "amqps") for port in (free_port(), rabbitmq.tls_port))
    site.set("celery", broker_url=urls, ssl_cacert=tls.ca, ssl_cert=tls.cert, ssl_key=tls.key)
    everything_connects(site)


def test_a_wrong_ca_host_or_password_is_refused_with_the_cause(site, rabbitmq):
    tls, other = rabbitmq.certificates, Certificates(site.folder / "other")
    secure = rabbitmq.url_at(rabbitmq.tls_port, "amqps")
    site.set("celery", ssl_cert=tls.cert, ssl_key=tls.key)
    for url, ca, cause in [
        (secure, other.ca, "CERTIFICATE_VERIFY_FAILED"),
        (secure.replace("127.0.0.1", "127.1"), tls.ca, "mismatch"),
        (rabbitmq.url.replace(PASSWORD, f"not-{PASSWORD}"), tls.ca, "ACCESS_REFUSED"),
    ]:
        site.set("celery", broker_url=url, ssl_cacert=ca)
        refused(site, cause)


def test_a_result_backend_is_needed(site, rabbitmq):
    done = site.shunter("worker", env={"AIRFLOW__CELERY__RESULT_BACKEND": ""})
    assert (done.returncode, "no result_backend is set" in done.stderr) == (2, True)
