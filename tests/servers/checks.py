"""What is asked of every way of setting up a broker."""

from shunter.broker_config.broker import Brokers
from shunter.broker_config.remote import remote_control
from tests.harness import wait_until
from tests.harness.flower import start_flower


def everything_connects(site):
    """A worker, an executor and Flower, with its events, its remote control and its own look at the queues."""
    site.worker(name="connected")
    flower = start_flower(site, "--basic-auth", "me:secret")

    def ask(path):
        return flower.get(path, auth=("me", "secret")).raise_for_status().json()

    wait_until(lambda: "connected@test" in ask("api/workers?status=1"), "a heartbeat")
    wait_until(lambda: "active_queues" in ask("api/workers?refresh=1").get("connected@test", ()), "remote control")
    assert site.run(["echo hello"])["1"]["stdout"] == "hello\n"
    wait_until(lambda: [task["state"] for task in ask("api/tasks").values()] == ["SUCCESS"], "the task's events")
    assert [queue["messages"] for queue in ask("api/queues/length")["active_queues"]] == [0]


def refused(site, *causes):
    for done in (site.shunter("worker", timeout=30), site.shunter("run", "--", "true", timeout=30)):
        assert done.returncode == 2, done.stderr
        assert [cause for cause in causes if cause not in done.stderr] == [], done.stderr
        assert "hunter2" not in done.stderr


def answers_remote_control(site, name):
    with remote_control(site.settings(), Brokers(site.settings()).main()) as remote:
        wait_until(lambda: name in remote.ask("ping", [name]), "an answer to remote control")


def tls_arguments(certificates):
    """For Redis and Sentinel."""
    files = {"cert-file": certificates.cert, "key-file": certificates.key, "ca-cert-file": certificates.ca}
    return [word for name, path in files.items() for word in (f"--tls-{name}", path)]
