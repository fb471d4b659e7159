"""RabbitMQ as the broker, when it, the result backend or a worker fails."""

import time

import pytest

from tests.harness import wait_until
from tests.harness.postgres import PostgresServer
from tests.harness.processes import is_alive
from tests.harness.proxy import Proxy
from tests.servers.checks import answers_remote_control
from tests.servers.rabbitmq import RabbitServer

LEASE = 6


@pytest.fixture(autouse=True)
def short_lease(site):
    site.set("celery_broker_transport_options", visibility_timeout=LEASE)


def once_each(count):
    return {str(number): 1 for number in range(1, count + 1)}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("empty", [False, True], ids=["with its data", "empty"])
def test_a_restart_neither_loses_nor_repeats_a_task(site, rabbitmq, queue, ledger, empty):
    site.worker("-c", 2, name="busy")
    run = site.start_run([ledger.held()] * 2 + [ledger.command()] * 6)
    ledger.wait_for_starts(2)
    wait_until(lambda: rabbitmq.waiting(queue) == 6, "six to wait")
    rabbitmq.crash()
    time.sleep(LEASE)
    rabbitmq.come_back(empty)
    site.worker("-c", 2)
    ledger.wait_for_ends(6)
    ledger.open_gate()
    assert (len(run.finish()), ledger.starts) == (8, once_each(8))
    answers_remote_control(site, "busy@test")


@pytest.mark.timeout(400)
def test_a_task_outlasts_the_consumer_timeout(site, ledger):
    server = site.keep(RabbitServer(site.folder, consumer_timeout=2000, channel_tick_interval=500))
    site.use_celery(server.url)
    site.set("celery", result_backend=site.redis().url)
    workers = [site.worker(), site.worker()]
    run = site.start_run([ledger.held()])
    wait_until(lambda: sum(each.logs().count("consumer_timeout") for each in workers) >= 3, "three timeouts", 60)
    ledger.open_gate()
    assert (run.finish()["1"]["state"], ledger.starts) == ("success", once_each(1))


def test_a_dead_workers_task_ends_on_another(site, rabbitmq, result_backend, ledger):
    first = site.worker(name="first")
    run = site.start_run([ledger.held()])
    [start] = ledger.wait_for_starts(1)
    site.worker(name="second")
    first.kill()
    wait_until(lambda: not is_alive(start.pid), "its process to die")
    ledger.wait_for_starts(2)
    ledger.open_gate()
    assert [(row["worker"], row["attempts"]) for row in run.finish().values()] == [("second@test", 1)]


def test_a_worker_that_was_frozen_past_its_lease_kills_its_copy(site, rabbitmq, ledger):
    first = site.worker(name="first")
    run = site.start_run([ledger.held()])
    [start] = ledger.wait_for_starts(1)
    site.worker(name="second")
    first.freeze()
    ledger.wait_for_starts(2, 60)
    first.thaw()
    wait_until(lambda: not is_alive(start.pid), "the old copy to die")
    ledger.open_gate()
    assert (run.finish()["1"]["worker"], ledger.ends) == ("second@test", once_each(1))


@pytest.mark.parametrize("redeliveries", [0, 1])
def test_redelivery_is_bounded(site, rabbitmq, ledger, redeliveries):
    site.set("celery", max_redeliveries=redeliveries)
    run = site.start_run([ledger.held()])
    for number in range(redeliveries + 1):
        worker = site.worker()
        ledger.wait_for_starts(number + 1)
        worker.kill()
    assert "worker_lost" in run.finish(1)["1"]["reason"]
    site.worker("-c", 1)
    site.run(["true"])
    assert ledger.starts == {"1": redeliveries + 1}


def test_a_second_signal_hands_tasks_back(site, rabbitmq, ledger):
    first = site.worker()
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    first.kill("SIGTERM")
    first.wait_for("draining")
    first.kill("SIGTERM")
    assert first.wait() == 0
    ledger.open_gate()
    site.worker(name="second")
    assert run.finish()["1"]["worker"] == "second@test"


def test_a_purged_queue_is_filled_again(site, rabbitmq, queue, ledger):
    run = site.start_run([ledger.command()] * 3)
    wait_until(lambda: rabbitmq.waiting(queue) == 3, "three to wait")
    with rabbitmq.channel() as channel:
        channel.queue_purge(queue)
    site.worker()
    assert (len(run.finish()), ledger.starts) == (3, once_each(3))


def test_connections_that_go_silent_are_replaced(site, rabbitmq, ledger):
    proxy = site.keep(Proxy(rabbitmq.port))
    site.use_celery(rabbitmq.url_at(proxy.port))
    site.worker("-c", 1, name="behind")
    run = site.start_run([ledger.held(), ledger.command()])
    ledger.wait_for_starts(1)
    proxy.silence_existing()
    ledger.open_gate()
    assert (len(run.finish()), ledger.starts) == (2, once_each(2))
    answers_remote_control(site, "behind@test")


def test_postgresql_is_away_for_30_s_while_10_tasks_end(site, rabbitmq, ledger):
    postgres = site.keep(PostgresServer())
    site.set("celery", result_backend=f"db+{postgres.new_database()}")
    site.worker("-c", 11)
    run = site.start_run([ledger.held()] * 10 + [ledger.command("until [ -e later ]; do sleep 0.1; done")])
    ledger.wait_for_starts(11)
    site.worker()
    postgres.stop()
    ledger.open_gate()
    time.sleep(30)
    postgres.start()
    wait_until(lambda: len(run.results()) == 10, "ten results")
    time.sleep(LEASE)  # In which a lease that was wrongly thought to have lapsed would show.
    (site.folder / "later").touch()
    assert (len(run.finish()), ledger.starts) == (11, once_each(11))
    assert "cannot use the result backend" in run.stderr()


def test_a_result_backend_that_comes_back_empty_restarts_no_running_task(site, rabbitmq, ledger):
    backend = site.redis()
    site.set("celery", result_backend=backend.url)
    site.worker()
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    site.worker()
    backend.restart()
    time.sleep(2 * LEASE)
    ledger.open_gate()
    assert (len(run.finish()), ledger.starts) == (1, once_each(1))


def test_the_reply_to_a_claim_is_lost(site, rabbitmq, ledger):
    backend = site.redis()
    proxy = site.keep(Proxy(backend.port))
    site.set("celery", result_backend=backend.url, max_redeliveries=0)
    site.worker(env={"AIRFLOW__CELERY__RESULT_BACKEND": backend.url_at(proxy.port)})
    for number, state in enumerate((b'"state":"running"', b'"state":"ended"'), 1):
        proxy.lose_reply(request=state)
        site.run([{"id": str(number), "command": ledger.command()}])
        assert (proxy.replies_lost, ledger.starts) == (number, once_each(number))
