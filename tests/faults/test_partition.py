"""Hosts with their own addresses and no shared folder: network namespaces, which need root."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.faults.checks import let_pass
from tests.harness import Ledger, Process, wait_until
from tests.harness.processes import program

LEASE = 3


def ip(*words):
    subprocess.run([program("ip"), *words], check=True)


class Network:
    """`control` has Redis and the submitter. Each other host has a link to it, and to nothing else."""

    def __init__(self, site):
        self._site = site
        self._prefix = f"shunter-{os.urandom(3).hex()}"
        self._hosts = []
        self._add("control")
        argv = [program("redis-server"), "--bind", "*", "--requirepass", "secret", "--save", ""]
        redis = site.keep(Process("redis", [*self.inside("control"), *argv], site.folder / "redis", cwd=site.folder))
        redis.wait_for("Ready to accept connections")
        site.use_celery("redis://:secret@127.0.0.1:6379/0", lease=LEASE)

    def _add(self, host):
        ip("netns", "add", f"{self._prefix}-{host}")
        self._hosts.append(host)
        self._ip(host, "link", "set", "lo", "up")

    def _ip(self, host, *words):
        ip("-n", f"{self._prefix}-{host}", *words)

    def inside(self, host):
        return [program("ip"), "netns", "exec", f"{self._prefix}-{host}"]

    def worker(self, host):
        """Returns its ledger, which is on a disk that only it has."""
        self._add(host)
        subnet = f"10.0.{len(self._hosts)}"
        self._ip("control", "link", "add", host, "type", "veth", "peer", "eth0", "netns", f"{self._prefix}-{host}")
        for side, link, address in (("control", host, f"{subnet}.1/24"), (host, "eth0", f"{subnet}.2/24")):
            self._ip(side, "address", "add", address, "dev", link)
            self._ip(side, "link", "set", link, "up")
        own_disk = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && cd "$0" && exec "$@"', self._site.folder]
        env = {"AIRFLOW__CELERY__BROKER_URL": f"redis://:secret@{subnet}.1:6379/0"}
        worker = self._site.worker(name=host, wrapper=[*self.inside(host), *own_disk], env=env)
        return worker, Ledger(Path(f"/proc/{worker.pid}/root{self._site.folder}"))

    def set_link(self, host, state):
        self._ip("control", "link", "set", host, state)

    def close(self):
        for host in self._hosts:
            ip("netns", "delete", f"{self._prefix}-{host}")


@pytest.fixture
def network(site):
    network = Network(site)
    yield network
    network.close()


def start_task(site, network):
    return site.start_run([f"echo on $SHUNTER_WORKER; {site.ledger.held()}"], wrapper=network.inside("control"))


def test_a_partitioned_workers_task_moves_and_its_copy_dies_on_healing(site, network):
    first, first_ledger = network.worker("first")
    run = start_task(site, network)
    first_ledger.wait_for_starts(1)
    _, second_ledger = network.worker("second")
    network.set_link("first", "down")
    second_ledger.wait_for_starts(1, timeout=LEASE + 5)
    assert len(first.descendants()) > 1, "a worker that is only cut off keeps its task running"
    network.set_link("first", "up")
    wait_until(lambda: len(first.descendants()) == 1, "the stale copy to be killed")
    first_ledger.open_gate()
    second_ledger.open_gate()
    row = run.finish()["1"]
    assert (row["worker"], row["stdout"], row["attempts"]) == ("second@test", "on second@test\n", 1)
    assert (first_ledger.ends, second_ledger.ends, site.ledger.starts) == ({}, {"1": 1}, {})


def test_a_task_that_ends_while_every_worker_is_cut_off_is_not_run_again(site, network):
    _, ledger = network.worker("only")
    run = start_task(site, network)
    ledger.wait_for_starts(1)
    network.set_link("only", "down")
    ledger.open_gate()
    let_pass(3 * LEASE)
    network.set_link("only", "up")
    assert run.finish()["1"]["stdout"] == "on only@test\n"
    assert ledger.starts == {"1": 1}
