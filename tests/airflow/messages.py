"""Handle a waiting message as time or a stock worker's redelivery would."""

import base64
import json
import time

import jwt

from tests.airflow.stack import SECRET, wait_until

BANDS = ("", "\x06\x163", "\x06\x166", "\x06\x169")


def waiting_message(broker, queue="default"):
    """The one message on a queue, and the list that holds it."""
    wait_until(lambda: broker.waiting(queue), f"a message on {queue}")
    [found] = [(queue + band, message) for band in BANDS for message in broker.client.lrange(queue + band, 0, -1)]
    return found


def with_expired_token(message):
    envelope = json.loads(message)
    encoded = envelope["properties"].pop("body_encoding", None)
    body = json.loads(base64.b64decode(envelope["body"]) if encoded else envelope["body"])
    workload = json.loads(body[0][0])
    token = workload["token"]
    claims = jwt.decode(token, options={"verify_signature": False})
    claims |= dict.fromkeys(("iat", "nbf"), int(time.time()) - 7200) | {"exp": int(time.time()) - 3600}
    workload["token"] = jwt.encode(claims, jwt.Key.load(SECRET, "HS512"), "HS512", jwt.get_unverified_header(token))
    body[0][0] = json.dumps(workload)
    envelope["properties"]["delivery_tag"] += "-copy"
    return json.dumps({**envelope, "body": json.dumps(body)})
