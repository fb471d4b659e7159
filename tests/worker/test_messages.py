"""Messages that are not ours, or are malformed."""

import json

import pytest

from tests.harness import wait_until


def envelope(body, task="shunter.run", **headers):
    return json.dumps({"headers": {"task": task, "id": "stranger", **headers}, "properties": {}, "body": body})


def ours(payload):
    return envelope(json.dumps([[payload], {}, {}]))


BAD = {
    "expected a Celery message": [b"\xff\x00 not JSON", b"[]", b"{}", b'{"headers": {"id": 5}}', b"[" * 100_000],
    "expected the Celery task shunter.run, found 'other.task'": [envelope("[[], {}, {}]", task="other.task")],
    "JSON is malformed": [envelope("not JSON")],
    "expected format 1, found 2": [ours({"format": 2})],
    "upgrade workers before submitters": [envelope("", shunter=2)],
    "either 'command' or 'call'": [ours({"format": 1, "task": {}})],
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_message_is_set_aside_with_the_reason(site, broker, celery_worker, reason):
    messages = [each if isinstance(each, bytes) else each.encode() for each in BAD[reason]]
    broker.client.lpush("default", *messages)
    wait_until(lambda: broker.client.llen("shunter:1:set-aside") == len(messages), "the messages to be set aside")
    entries = [entry.split(b"\n", 1) for entry in reversed(broker.client.lrange("shunter:1:set-aside", 0, -1))]
    assert [message for _, message in entries] == messages
    assert all(reason in json.loads(header)["reason"] for header, _ in entries), entries[0][0]
    celery_worker.assert_log_exists("set aside")
    assert site.run(["true"])["1"]["state"] == "success"


def test_stock_celery_can_send_a_task(celery_setup):
    payload = {"format": 1, "task": {"call": "tests.functions:add", "args": [2, 3]}}
    sent = celery_setup.app.send_task("shunter.run", [payload], queue="default")
    assert sent.get(timeout=30)["result"] == 5


def test_kombus_unacked_keys_are_left_alone(site, broker):
    """They hold the running tasks of stock workers on the same Redis."""
    broker.client.zadd("unacked_index", {"tag": 1})
    broker.client.hset("unacked", "tag", json.dumps([json.loads(envelope("")), "", "theirs"]))
    site.set("celery_broker_transport_options", visibility_timeout=1)
    worker = site.worker()
    site.run(["sleep 1"])
    worker.kill("SIGTERM")
    assert worker.wait() == 0
    assert (broker.client.zcard("unacked_index"), broker.client.hlen("unacked"), broker.waiting("theirs")) == (1, 1, 0)
