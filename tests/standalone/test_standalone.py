import re
import socket
import stat
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest
import redis

from tests.harness import wait_until
from tests.harness.dags import NAP, Dags
from tests.harness.processes import is_alive


def start(site, *arguments):
    standalone = site.spawn("standalone", *arguments)
    wait_until(lambda: "Ctrl-C" in standalone.stderr() or standalone.status == "exited", "standalone to start", 120)
    assert standalone.status == "running", standalone.stderr()
    return standalone


def url_of(site):
    return (site.home / "shunter/standalone.url").read_text()


def child(standalone, word):
    return next(each for each in psutil.Process(standalone.pid).children() if word in " ".join(each.cmdline()[:6]))


def listening_on(port):
    """Whoever else may have the port already keeps it just as busy."""
    taken = socket.socket()
    taken.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    with suppress(OSError):
        taken.bind(("127.0.0.1", port))
        taken.listen()
    return taken


@pytest.fixture(autouse=True)
def any_ports(site):
    site.set("celery", flower_port=0)
    site.set("api", port=0)


def test_other_commands_use_it_privately_while_it_runs(site, ledger):
    standalone = start(site, "-q", "default, other")
    results = site.run([{"command": "echo hello", "queue": "other"}])
    assert (results["1"]["stdout"], results["1"]["executor"]) == ("hello\n", "CeleryExecutor")
    with urlopen(re.search(r"flower: (\S+)", standalone.stderr())[1], timeout=30) as page:
        assert b"Flower" in page.read()
    with urlopen(re.search(r"api-server: (\S+)", standalone.stderr())[1], timeout=30) as page:
        assert b"password" in page.read()
    (dags := Dags(site)).write("nap.py", NAP)
    assert dags.run("nap")["wake"]["executor"] == "CeleryExecutor"

    url, below = urlsplit(url_of(site)), standalone.descendants()
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", url.port).ping()
    assert url.password not in standalone.logs()
    assert not any(url.password in " ".join(each.cmdline()) for each in below)
    listeners = [each.laddr.ip for process in below for each in process.net_connections() if each.status == "LISTEN"]
    assert set(listeners) == {"127.0.0.1"}
    for name in ("standalone.url", "redis/redis.conf"):
        assert stat.S_IMODE((site.home / "shunter" / name).stat().st_mode) == 0o600

    second = site.shunter("standalone")
    assert second.returncode == 2 and "already runs" in second.stderr

    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    standalone.kill("SIGINT")
    standalone.wait_for("draining")
    ledger.open_gate()
    assert run.finish()["1"]["state"] == "success"
    assert standalone.wait() == 0
    assert not any(is_alive(each.pid) for each in below)
    assert site.run(["true"])["1"]["executor"] == "LocalExecutor"


def test_a_second_signal_hands_tasks_back_and_they_run_after_a_restart(site, ledger):
    site.set("core", executor="CeleryExecutor")  # Naming it changes nothing.
    standalone = start(site)
    url, run = url_of(site), site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    standalone.kill("SIGTERM")
    standalone.wait_for("draining")
    standalone.kill("SIGTERM")
    assert standalone.wait() == 0
    ledger.open_gate()
    start(site)
    assert url_of(site) == url
    assert run.finish()["1"]["attempts"] == 1
    assert (ledger.starts, ledger.ends) == ({"1": 2}, {"1": 1})


def test_a_dead_component_is_reported_and_started_again(site, ledger):
    standalone = start(site)
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    child(standalone, "-server ").kill()
    standalone.wait_for("redis was killed by SIGKILL. Starting it again.")
    ledger.open_gate()
    run.finish()
    assert ledger.starts == {"1": 1}
    assert site.shunter("stop").returncode == 0
    assert standalone.wait() == 0
    assert "worker was stopped" in standalone.stderr()


def test_nothing_outlives_it_and_busy_ports_are_avoided(site):
    standalone = start(site)
    before, below = url_of(site), standalone.descendants()
    with redis.Redis.from_url(before) as client:
        client.set("kept", "yes")
    standalone.kill()
    wait_until(lambda: not any(is_alive(each.pid) for each in below), "its processes to end", 60)

    del site.env["AIRFLOW__CELERY__FLOWER_PORT"], site.env["AIRFLOW__API__PORT"]
    with listening_on(urlsplit(before).port), listening_on(5555), listening_on(8080):
        standalone = start(site)
    assert f"port {urlsplit(before).port} is taken" in standalone.stderr()
    assert ":5555/" not in standalone.stderr() and ":8080/" not in standalone.stderr()
    assert urlsplit(url_of(site)).password != urlsplit(before).password
    with redis.Redis.from_url(url_of(site)) as client:
        assert client.get("kept") == b"yes"


def test_a_chosen_port_that_is_busy_stops_everything(site):
    with listening_on(0) as taken:
        site.set("celery", flower_port=(port := taken.getsockname()[1]))
        done = site.shunter("standalone")
    assert done.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in done.stderr
    assert "flower exited with code 2 before it was ready" in done.stderr
    assert not (site.home / "shunter/standalone.url").exists()


def test_without_a_server_it_gives_the_install_command(site):
    done = site.shunter("standalone", env={"PATH": str(site.folder)})
    assert done.returncode == 2
    assert re.search(r"Install one: .*install (redis|valkey)", done.stderr)


def test_it_refuses_to_stand_beside_a_configured_broker(site):
    site.set("celery", broker_url="redis://:hunter2@127.0.0.1:1/0")
    done = site.shunter("standalone")
    assert done.returncode == 2
    assert "$AIRFLOW__CELERY__BROKER_URL" in done.stderr and "hunter2" not in done.stderr
