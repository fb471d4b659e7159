"""Call the Execution API for an attempt, trading its grant for a fresh token whenever one is due."""

import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ssl import SSLCertVerificationError
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from shunter.broker_config.locks import read_if_held
from shunter.broker_config.options import api
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError

if TYPE_CHECKING:
    from shunter.worker.desk import Account

_TIMEOUT = 20


class Away(ShunterError):
    """It is worth asking again."""


class _Unauthorized(ShunterError):
    pass


class Answer(msgspec.Struct):
    found: bool
    value: msgspec.Raw
    secrets: list[str]


class _Token(msgspec.Struct):
    access_token: str
    expires_in: float


class _Problem(msgspec.Struct):
    detail: str


def ask(settings: Settings, account: Account, operation: str, question: bytes) -> Answer:
    url = _server(settings)
    if time.monotonic() < account.renew_at:
        try:
            return _post(f"{url}/{operation}", question, Answer, account.token)
        except _Unauthorized:
            pass  # The server's key or clock has changed.
    claim = msgspec.json.encode(
        {"run": account.attempt.run, "attempt": account.attempt.id, "grant": account.attempt.grant}
    )
    token = _post(f"{url}/token", claim, _Token)
    account.token, account.renew_at = token.access_token, time.monotonic() + token.expires_in / 2
    return _post(f"{url}/{operation}", question, Answer, token.access_token)


def _server(settings: Settings) -> str:
    """There is no default port to try: whatever listened there would be sent a grant."""
    if url := settings.get(api.EXECUTION_URL):
        return url
    marker = settings.state_dir() / api.SERVER_FILE
    if beside_us := read_if_held(marker):
        return f"{beside_us}/execution"
    # The file stays behind a server that has stopped, and one that was here may be about to come back.
    raise (Away if marker.exists() else ShunterError)(
        "variables, connections and stored values come from the API server, and this worker knows of none. "
        f"Start `shunter api-server` on its host, or set {settings.where_to_set(api.EXECUTION_URL)}."
    )


def _post[T](url: str, body: bytes, expected: type[T], token: str | None = None) -> T:
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    try:
        with closing(connect(parts.netloc, timeout=_TIMEOUT)) as connection:
            connection.request("POST", parts.path, body, headers)
            response = connection.getresponse()
            data = response.read()
    except SSLCertVerificationError as error:
        raise ShunterError(
            f"cannot trust the Execution API at {url}: {error.verify_message.rstrip('.')}. Give this worker the "
            f"certificate's host name in {api.EXECUTION_URL}, and a private authority's file in SSL_CERT_FILE."
        ) from None
    except (OSError, HTTPException) as error:
        raise Away(f"cannot reach the Execution API at {url}: {error}. Is `shunter api-server` running?") from None
    try:
        if response.status == HTTPStatus.OK:
            return msgspec.json.decode(data, type=expected)
        problem = msgspec.json.decode(data, type=_Problem).detail
    except ValueError, RecursionError:
        problem = f"expected an answer of Shunter's, found something else. Check {api.EXECUTION_URL}."
    kind = Away if response.status >= 500 else _Unauthorized if response.status == 401 else ShunterError
    raise kind(f"the Execution API at {url} answered {response.status}: {problem}")
