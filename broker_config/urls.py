"""Broker and database URLs: which ones are supported, and how to show one without its password."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from shunter.broker_config.option import Type

REDIS_SCHEMES = ("redis", "rediss", "redis+socket", "sentinel")
AMQP_SCHEMES = ("amqp", "amqps", "pyamqp")
_QUERY_SECRET = re.compile(r"(\w*(?:password|passwd|secret|token)\w*=)[^&;]*", re.IGNORECASE)
_TLS_OPTIONS = [
    "ca_certs",
    "ca_path",
    "ca_data",
    "certfile",
    "keyfile",
    "password",
    "ciphers",
    "cert_reqs",
    "check_hostname",
]
_NEXT_URL = re.compile(r";\s*(?=[\w+]+://)")


def scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def split_urls(urls: str) -> list[str]:
    """Sentinel and RabbitMQ take several addresses, separated by `;`."""
    return _NEXT_URL.split(urls.strip().rstrip(";"))


def mask(urls: str) -> str:
    """Hide passwords, even in a URL too broken to parse."""
    return ";".join(_mask_login(_QUERY_SECRET.sub(r"\1***", url)) for url in split_urls(urls))


def _mask_login(url: str) -> str:
    login, at, address = url.rpartition("@")
    if not at:
        # With the host forgotten, what follows the colon is a password and not a port.
        return re.sub(r"(://[^/:\[]*:)(?!\d{1,5}(/|$|\?)).*", r"\1***", url, flags=re.DOTALL)
    start, slashes, credentials = login.partition("://")
    if not slashes:
        return f"***@{address}"
    user, colon, _ = credentials.partition(":")
    return f"{start}://{user + colon if colon else ''}***@{address}"


def passwords(urls: str) -> set[str]:
    """The passwords in these URLs, as typed and decoded."""
    found = {match[1] for url in split_urls(urls) if (match := re.search(r"://[^:/]*:(.+)@", url))}
    return found | {unquote(password) for password in found}


def without_passwords(text: str, urls: str) -> str:
    for password in sorted(passwords(urls), key=len, reverse=True):
        text = text.replace(password, "***")
    return text


def _check_address(url: str) -> None:
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (it raises for a bad port)
    except ValueError:
        raise ValueError("expected host:port, and a password with / # ? and @ percent-encoded") from None
    if re.search(r"\s", url):
        raise ValueError("expected one URL, without spaces or line breaks")
    if scheme(url) in REDIS_SCHEMES:
        _check_redis_options(dict(parse_qsl(parts.query)))
    if scheme(url) == "redis+socket":
        return
    if not parts.hostname:
        raise ValueError("expected a host name after the scheme")
    if scheme(url) in REDIS_SCHEMES and not re.fullmatch(r"/?\d*/?", parts.path):
        raise ValueError("expected a database number after the host, as in redis://host:6379/0")


def _check_redis_options(options: dict[str, str]) -> None:
    if "password" in options or "username" in options:
        raise ValueError("expected the user and password before the host, as in redis://user:password@host:6379/0")
    if not re.fullmatch(r"/?\d*/?", options.get("virtual_host", ""), re.ASCII):
        raise ValueError("expected a database number as virtual_host")
    if any(key.startswith("ssl_") and key.removeprefix("ssl_") not in _TLS_OPTIONS for key in options):
        raise ValueError(f"expected TLS options among ssl_{', ssl_'.join(_TLS_OPTIONS)}")


def _database_url(text: str) -> str:
    if text and not re.match(r"[\w+]+://", text):
        raise ValueError("expected a database URL, such as postgresql://user@host/name")
    # SQLAlchemy would take what follows the @ for a host, look that up, and name it in its errors.
    if re.match(r"[\w+]+://[^:/]*:(?:[^@]*@|[^@]*\?\w+=).*@", text):
        raise ValueError("expected each @ in a password or an option to be written as %40")
    return text


def _broker_url(text: str) -> str:
    urls = split_urls(text) if text else []
    for url in urls:
        if scheme(url) not in REDIS_SCHEMES + AMQP_SCHEMES:
            raise ValueError("expected a redis://, rediss://, redis+socket://, sentinel://, amqp:// or amqps:// URL")
        _check_address(url)
    if len(urls) > 1 and scheme(text) in REDIS_SCHEMES and {scheme(url) for url in urls} != {"sentinel"}:
        raise ValueError("expected one Redis URL, or several sentinel:// URLs")
    return ";".join(urls)


def _result_url(text: str) -> str:
    if not text or scheme(text).startswith("db+"):
        return _database_url(text)
    if scheme(text) not in REDIS_SCHEMES:
        raise ValueError("expected a Redis URL, or db+ and a database URL, as in db+postgresql://host/name")
    return _broker_url(text)


BROKER_URL_TYPE = Type("URL", _broker_url)
DATABASE_URL_TYPE = Type("URL", _database_url)
RESULT_URL_TYPE = Type("URL", _result_url)
