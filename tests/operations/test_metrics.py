"""`metrics`."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import wait_until


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}


def test_metrics_by_team_and_queue(site, two_teams, ledger):
    site.set("celery_broker_transport_options", "team_a", visibility_timeout=2)
    worker = site.worker("--team", "team_a", "-c", 1)
    site.start_run(["true", "sleep 1.1; false", ledger.held()], "--team", "team_a")
    site.start_run(["true"] * 500, "--team", "team_b", "-q", 'odd "name"')
    ledger.wait_for_starts(1)
    worker.kill()
    site.worker("--team", "team_a", "-c", 3)
    ledger.wait_for_starts(2)

    found = samples(site.shunter("metrics").stdout)
    a, b = ("default", "team_a"), ('odd "name"', "team_b")
    assert [found[f"shunter_queue_{name}", *a] for name in ("waiting", "running", "slots")] == [0, 1, 3]
    assert [found[f"shunter_queue_{name}", *b] for name in ("waiting", "running", "workers")] == [500, 0, 0]
    assert found["shunter_queue_oldest_wait_seconds", *b] > 1
    assert found["shunter_attempts_total", "default", "success", "team_a"] == 1
    assert found["shunter_attempts_total", "default", "failed", "team_a"] == 1
    assert found["shunter_redeliveries_total", *a] == 1
    assert found["shunter_attempt_duration_seconds_bucket", "1", *a] <= 1
    assert found["shunter_attempt_duration_seconds_bucket", "600", *a] == 2
    assert found["shunter_attempt_duration_seconds_count", *a] == 2
    assert found["shunter_attempt_duration_seconds_sum", *a] > 1.1
    assert (found["shunter_workers", "lost", "team_a"], found["shunter_up",]) == (1, 1)

    two_teams["team_b"].kill()
    text = site.shunter("metrics").stdout
    assert "sesame" not in text
    assert [value for key, value in samples(text).items() if key[0] == "shunter_broker_up"] == [1, 0]
    assert ("shunter_queue_waiting", *b) not in samples(text)


def test_serving_needs_a_password_beyond_loopback(site, celery_worker):
    refused = site.shunter("metrics", "--port", 0, "--hostname", "0.0.0.0")
    assert (refused.returncode, "AIRFLOW__SHUNTER__METRICS_BASIC_AUTH" in refused.stderr) == (2, True)
    site.set("shunter", metrics_basic_auth="prometheus:sesame")
    server = site.spawn("metrics", "--port", 0)
    url = wait_until(lambda: re.search(r"ready: (\S+)\n", server.stderr()), "the server")[1]
    with httpx.Client(trust_env=False, timeout=30) as client:
        assert client.get(url).status_code == 401
        assert client.get(url, auth=("prometheus", "wrong")).status_code == 401
        assert samples(client.get(url, auth=("prometheus", "sesame")).text)["shunter_queue_slots", "", "default"] == 4
    server.kill("SIGTERM")
    assert server.wait() == 0
