"""What the fault tests ask again and again."""

import time

from shunter.broker_config.broker import Brokers
from shunter.broker_config.celery_app import make_app
from tests.harness import wait_until


def assert_each_ran_once(results, ledger, count):
    assert [(row["state"], row["attempts"]) for row in results.values()] == [("success", 1)] * count
    assert ledger.starts == ledger.ends == dict.fromkeys(results, 1)


def let_pass(seconds):
    """For a fault that is defined by how long it lasts."""
    time.sleep(seconds)


def records(broker, field):
    """One field of each attempt's record in Redis."""
    values = (broker.client.hget(key, field) for key in broker.client.scan_iter("shunter:1:attempt:*", count=1000))
    return [value.decode() for value in values if value]


def wait_for_remote_control(site, worker, timeout):
    settings = site.settings()
    with make_app(settings, Brokers(settings).main()) as app:
        wait_until(lambda: app.control.ping([f"{worker.name}@test"], timeout=0.5), "an answer to ping", timeout)
