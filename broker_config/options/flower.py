"""Flower."""

import re

from shunter.broker_config.option import TEXT, Option, Type, whole_number


def _logins(text: str) -> list[str]:
    logins = [login.strip() for login in text.split(",") if login.strip()]
    if not all(re.fullmatch(r"[ -9;-~]+:[ -~]+", login) for login in logins):
        raise ValueError("expected user:password in printable ASCII, or several with commas between them")
    return logins


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[\w/-]*", text, re.ASCII):
        raise ValueError("expected a path of letters, digits, - and _, such as /flower")
    return text.strip("/")


LOGINS = Type("logins", _logins)
PORT = whole_number(0, 65535)

FLOWER_HOST = Option(
    "celery",
    "flower_host",
    TEXT,
    "127.0.0.1",
    "The address that Flower listens on. Any but loopback needs `flower_basic_auth`.",
)
FLOWER_PORT = Option("celery", "flower_port", PORT, "5555", "Flower's port. 0: any free one.")
FLOWER_URL_PREFIX = Option(
    "celery", "flower_url_prefix", Type("path", _prefix), "", "The path that Flower is served under, such as `/flower`."
)
FLOWER_BASIC_AUTH = Option(
    "celery",
    "flower_basic_auth",
    LOGINS,
    "",
    "Who may use Flower: `user:password`, or several with commas between them.",
    secret=True,
)
