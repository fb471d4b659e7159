"""Signed tokens, for users and for attempts. The audience keeps one from passing as the other."""

import hmac
import time
from typing import Any

import jwt

from shunter.api.errors import NotSignedIn
from shunter.api.keys import load_key
from shunter.broker_config.options import api
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError

USER, ATTEMPT = "shunter:user", "shunter:attempt"
_SHORTEST_KEY = 16


class Tokens:
    def __init__(self, settings: Settings) -> None:
        key = load_key(settings, api.JWT_SECRET)
        if len(key) < _SHORTEST_KEY:
            raise ShunterError(
                f"{api.JWT_SECRET} must have at least {_SHORTEST_KEY} characters, found {len(key)}. "
                "Make one with `openssl rand -hex 32`."
            )
        # A key of our own, since an Airflow with the same settings file signs its tokens with the secret itself.
        self._key = hmac.digest(key.encode(errors="replace"), b"shunter tokens", "sha256")
        self._signer = jwt.Key.from_secret(self._key, "HS256")
        self.life = {USER: settings.get(api.USER_TOKEN_LIFE), ATTEMPT: settings.get(api.TASK_TOKEN_LIFE)}

    def issue(self, audience: str, **claims: Any) -> str:
        # The expiry is read as a whole number, so it is rounded up.
        expiry = int(time.time() + self.life[audience]) + 1
        return jwt.encode({**claims, "aud": audience, "exp": expiry}, self._signer)

    def read(self, audience: str, token: str | None) -> dict[str, Any]:
        if not token:
            raise NotSignedIn("expected a token in the header `Authorization: Bearer`, found none.")
        try:
            return jwt.decode(token, self._signer, options={"require": ["exp"]}, audience=audience)
        except jwt.ExpiredSignatureError:
            raise NotSignedIn("the token has expired. Get a new one.") from None
        except jwt.InvalidTokenError:
            raise NotSignedIn("the token is not one that this server issued for this use. Get a new one.") from None

    def form_key(self, cookie: str) -> str:
        """Goes into each form. Another site can make a browser send the cookie, but cannot work this out."""
        return hmac.digest(self._key, f"form {cookie}".encode(errors="replace"), "sha256").hex()
