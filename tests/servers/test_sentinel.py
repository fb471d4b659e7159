"""Redis behind Sentinel."""

import json

import pytest
import redis

from tests.harness import Process, free_port, wait_until
from tests.harness.processes import program
from tests.servers.certificates import Certificates
from tests.servers.checks import answers_remote_control, everything_connects, refused, tls_arguments

PASSWORD, SENTINEL_PASSWORD = "hunter2-redis", "hunter2-sentinel"


class Sentinel(Process):
    def __init__(self, folder, primary_port, certificates=None):
        self.port = free_port()
        config = folder / f"sentinel-{self.port}.conf"
        config.write_text(
            f"bind 127.0.0.1\ndir {folder}\nrequirepass {SENTINEL_PASSWORD}\n"
            f"sentinel monitor jobs 127.0.0.1 {primary_port} 1\nsentinel auth-pass jobs {PASSWORD}\n"
            "sentinel down-after-milliseconds jobs 2000\nsentinel failover-timeout jobs 10000\n"
        )
        listen = ["--port", self.port]
        if certificates:
            listen = ["--port", 0, "--tls-port", self.port, "--tls-replication", "yes", *tls_arguments(certificates)]
        super().__init__("sentinel", [program("redis-server", "valkey-server"), config, "--sentinel", *listen], config)
        self.wait_for("+monitor")


def use_sentinels(site, sentinels):
    site.use_celery(";".join(f"sentinel://:{PASSWORD}@127.0.0.1:{each.port}/0" for each in sentinels))
    site.set(
        "celery_broker_transport_options",
        master_name="jobs",
        sentinel_kwargs=json.dumps({"password": SENTINEL_PASSWORD}),
    )


@pytest.mark.parametrize("failure", ["crash", "freeze", "planned"])
def test_a_failover_spares_the_running_task(site, ledger, failure):
    options = ("--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0)
    primary = site.redis(*options, password=PASSWORD)
    replica = site.redis(*options, "--replicaof", "127.0.0.1", primary.port, password=PASSWORD)
    wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up", "the replica")
    sentinel = site.keep(Sentinel(site.folder, primary.port))
    use_sentinels(site, [sentinel])
    site.worker(name="busy")
    run = site.start_run([{"id": "held", "command": ledger.held()}])
    ledger.wait_for_starts(1)
    site.worker(name="idle")

    if failure == "planned":
        with redis.Redis("127.0.0.1", sentinel.port, password=SENTINEL_PASSWORD) as client:
            client.sentinel_failover("jobs")
    else:
        primary.kill("SIGKILL" if failure == "crash" else "SIGSTOP")
    sentinel.wait_for("+switch-master", 60)

    assert len(site.run([ledger.command()] * 10)) == 10
    for name in ("busy@test", "idle@test"):
        answers_remote_control(site, name)
    ledger.open_gate()
    assert run.finish()["held"]["worker"] == "busy@test"
    assert (len(ledger.starts), set(ledger.starts.values())) == (11, {1})
    assert replica.client.info("replication")["role"] == "master"


@pytest.mark.parametrize("first", ["dead", "frozen"])
def test_three_tls_sentinels_with_their_own_password_and_the_first_down(site, first):
    certificates, port = Certificates(site.folder / "tls"), free_port()
    site.redis("--tls-port", port, *tls_arguments(certificates), password=PASSWORD)
    sentinels = [site.keep(Sentinel(site.folder, port, certificates)) for _ in range(3)]
    sentinels[0].kill("SIGKILL" if first == "dead" else "SIGSTOP")
    use_sentinels(site, sentinels)
    site.set(
        "celery", ssl_active=True, ssl_cacert=certificates.ca, ssl_cert=certificates.cert, ssl_key=certificates.key
    )
    everything_connects(site)
    assert not (site.home / "airflow.cfg").exists()


def test_a_wrong_sentinel_password_or_primary_name_is_named(site):
    use_sentinels(site, [site.keep(Sentinel(site.folder, site.redis(password=PASSWORD).port))])
    site.set("celery_broker_transport_options", master_name="job")
    refused(site, "'job'", "master_name")
    site.set("celery_broker_transport_options", master_name="jobs", sentinel_kwargs='{"password": "not-hunter2"}')
    refused(site, "invalid username-password", "sentinel_kwargs")
    site.set("celery_broker_transport_options", sentinel_kwargs='{"pasword": "hunter2"}')
    refused(site, "pasword", "sentinel_kwargs")
