"""Connections to Redis that fail fast and never retry by themselves: callers know what is safe to repeat."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, Sentinel

from shunter.broker_config import urls
from shunter.broker_config.broker import Address
from shunter.broker_config.tls import tls_advice
from shunter.sdk.errors import BrokerError

SOCKET_TIMEOUT = 3.0
_SENTINEL_TIMEOUT = 1.0


def tls_options(address: Address) -> dict[str, Any]:
    """redis-py's TLS arguments. Certificates are verified unless the URL itself says otherwise."""
    if address.tls is None:
        return {}
    query = {key: value for key, value in parse_qsl(urlsplit(address.url).query) if key.startswith("ssl_")}
    verify = query.pop("ssl_cert_reqs", "").lower() not in ("none", "cert_none")
    check_hostname = query.pop("ssl_check_hostname", "").lower() not in ("false", "0", "no")
    return {
        "ssl_cert_reqs": ssl.CERT_REQUIRED if verify else ssl.CERT_NONE,
        "ssl_check_hostname": verify and check_hostname and address.tls.check_hostname,
        "ssl_ca_certs": address.tls.ca_file,
        "ssl_certfile": address.tls.cert_file,
        "ssl_keyfile": address.tls.key_file,
        **query,
    }


def sentinel_options(address: Address) -> dict[str, Any]:
    """How to reach the Sentinels themselves. One that is down must not use up the time for the others."""
    tls = {"ssl": True, **tls_options(address)} if address.tls else {}
    timeouts = {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
    return {**timeouts, "retry": Retry(NoBackoff(), 0), **tls, **address.sentinel_kwargs}


def database_number(address: Address) -> int:
    parts = urlsplit(urls.split_urls(address.url)[0])
    if parts.scheme == "redis+socket":
        return int(dict(parse_qsl(parts.query)).get("virtual_host", "0").strip("/") or 0)
    return int(parts.path.strip("/") or 0)


def open_redis(address: Address) -> redis.Redis:
    """A client of the server that is the primary now. After an error, open a new one."""
    servers = [urlsplit(url) for url in urls.split_urls(address.url)]
    first = servers[0]
    options: dict[str, Any] = {
        "db": database_number(address),
        "username": unquote(first.username or "") or None,
        "password": unquote(first.password or "") or None,
        "socket_timeout": SOCKET_TIMEOUT,
        "socket_connect_timeout": SOCKET_TIMEOUT,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
    }
    if first.scheme == "redis+socket":
        return redis.Redis(unix_socket_path=first.path, **options)
    host, port = str(first.hostname), first.port or 6379
    if first.scheme == "sentinel":
        watchers = [(str(server.hostname), server.port or 26379) for server in servers]
        try:
            sentinel: Any = Sentinel(watchers, sentinel_kwargs=sentinel_options(address))
        except TypeError as error:
            raise BrokerError(f"cannot use the Sentinels at {address}: {error}. Correct sentinel_kwargs.") from None
        try:
            with explained(address):
                host, port = sentinel.discover_master(address.master_name)
        finally:
            for watcher in sentinel.sentinels:
                watcher.close()
    return redis.Redis(
        host, port, ssl=address.tls is not None, socket_keepalive=True, **tls_options(address), **options
    )


class Reconnecting:
    """Keeps one client for as long as it works. After a failure it looks for the primary again."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._client: redis.Redis | None = None

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            with explained(self._address):
                self._client = self._client or open_redis(self._address)
                yield self._client
        except BrokerError:
            self.close()
            raise

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None


def evicts(address: Address, policy: str) -> BrokerError:
    return BrokerError(
        f"Redis at {address} has maxmemory-policy {policy}, which drops tasks and results when it is full. "
        "Set maxmemory-policy to noeviction."
    )


@contextmanager
def explained(address: Address) -> Iterator[None]:
    """Turn whatever goes wrong with Redis into a BrokerError that is safe to show."""
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise explain(address, error) from None


def explain(address: Address, error: Exception) -> BrokerError:
    # redis-py describes each Sentinel by all the settings of its client.
    cause = re.sub(r"<redis\.client\.Redis\(.*?\)>\)> - \S+: ", "", str(error)).rstrip(".") or type(error).__name__
    for secret in filter(None, {*urls.passwords(address.url), address.sentinel_kwargs.get("password")}):
        cause = cause.replace(str(secret), "***")
    if isinstance(error, redis.AuthenticationError):
        advice = "Check the user and password in the URL."
    elif isinstance(error, redis.exceptions.NoPermissionError) or "ACL" in cause:
        advice = "Give this Redis user the permissions that docs/brokers.md lists."
    elif about_tls := tls_advice(address.tls, cause):
        advice = about_tls
    elif isinstance(error, MasterNotFoundError):
        advice = "Check that the Sentinels are running, their master_name, and their password in sentinel_kwargs."
    else:
        advice = "Check that it is running and that the address is right."
    return BrokerError(f"cannot use Redis at {address}: {cause}. {advice}")
