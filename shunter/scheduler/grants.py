"""A grant lets the worker that holds an attempt ask the Execution API for a token.

It has no expiry, so it survives any wait in a queue. It is good while its attempt is the one under way.
"""

import hmac


def grant_for(run_secret: str, attempt_id: str) -> str:
    """The same for every owner of the run, so an attempt that is sent again has the same bytes."""
    return hmac.digest(run_secret.encode(), attempt_id.encode(), "sha256")[:16].hex()
