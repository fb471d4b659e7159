"""One broker as a scope uses it: its address, its result backend, and the rules of delivery."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from shunter.broker_config import urls
from shunter.broker_config.options import celery
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError


@dataclass(frozen=True)
class Tls:
    ca_file: str | None
    cert_file: str | None
    key_file: str | None
    check_hostname: bool


@dataclass(frozen=True, repr=False)
class Address:
    """Prints without its password."""

    url: str
    prefix: str = ""
    tls: Tls | None = None
    master_name: str = ""
    sentinel_kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    engine_options: dict[str, Any] = field(default_factory=dict, hash=False)

    def __repr__(self) -> str:
        return urls.mask(self.url)

    @property
    def is_redis(self) -> bool:
        return urls.scheme(self.url) in urls.REDIS_SCHEMES


@dataclass(frozen=True)
class Broker:
    address: Address
    #: None: the broker's own Redis.
    results: Address | None
    team: str | None
    lease: float
    max_redeliveries: int
    retention: float
    output_limit: int
    #: On RabbitMQ: whether new queues are declared with priorities.
    priorities: bool = True

    @property
    def heartbeat(self) -> float:
        return min(1.0, self.lease / 4)

    @property
    def results_fingerprint(self) -> str:
        """Equal for a worker and an executor that name the same result backend."""
        return hashlib.sha256(repr(self.results).rpartition("@")[2].encode()).hexdigest()[:12]


class Brokers:
    """A scope's brokers: its `broker_url`, and those of queues that have their own."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._own: dict[str, str] = {}
        for queue, found in settings.section(celery.QUEUE_BROKERS_SECTION).items():
            option = replace(celery.BROKER_URL, section=celery.QUEUE_BROKERS_SECTION, key=queue)
            # The name of a variable has lost its case and its punctuation.
            self._own[_as_variable(queue) if found.source.startswith("$") else queue] = settings.parse(option, found)
        self._by_url: dict[str, Broker] = {}

    def main(self) -> Broker:
        url = self._settings.get(celery.BROKER_URL)
        if not url:
            raise self._settings.missing(celery.BROKER_URL)
        return self._at(url)

    def all(self) -> list[Broker]:
        main = [] if self._own and not self._settings.is_set(celery.BROKER_URL) else [self.main()]
        return list(dict.fromkeys([*main, *map(self._at, self._own.values())]))

    def for_queue(self, queue: str) -> Broker:
        url = self._own.get(_as_variable(queue)) or self._own.get(queue)
        return self._at(url) if url else self.main()

    def for_worker(self, queues: Iterable[str]) -> Broker:
        groups: dict[Broker, list[str]] = {}
        for queue in queues:
            groups.setdefault(self.for_queue(queue), []).append(queue)
        if len(groups) > 1:
            split = " and ".join(f"`-q {','.join(names)}` ({broker.address})" for broker, names in groups.items())
            raise ShunterError(
                f"a worker serves one broker, and these queues live on several. Start one each: {split}."
            )
        return next(iter(groups))

    def _at(self, url: str) -> Broker:
        if url not in self._by_url:
            get = self._settings.get
            address = self._address(url, get(celery.KEY_PREFIX), get(celery.MASTER_NAME), get(celery.SENTINEL_KWARGS))
            self._by_url[url] = Broker(
                address=address,
                results=self._results(address),
                team=self._settings.team,
                lease=get(celery.VISIBILITY_TIMEOUT),
                max_redeliveries=get(celery.MAX_REDELIVERIES),
                retention=get(celery.RESULT_RETENTION),
                output_limit=get(celery.BROKER_OUTPUT_LIMIT),
                priorities=get(celery.RABBITMQ_PRIORITIES),
            )
        return self._by_url[url]

    def _results(self, broker: Address) -> Address | None:
        get = self._settings.get
        url = get(celery.RESULT_BACKEND)
        if not url and not broker.is_redis:
            where = self._settings.where_to_set(celery.RESULT_BACKEND)
            raise ShunterError(f"RabbitMQ cannot hold results, and no result_backend is set. Set {where}.")
        if not url or (url == broker.url and get(celery.RESULT_KEY_PREFIX) == broker.prefix):
            return None
        if urls.scheme(url).startswith("db+"):
            return Address(url, engine_options=get(celery.RESULT_ENGINE_OPTIONS))
        return self._address(
            url,
            get(celery.RESULT_KEY_PREFIX),
            get(celery.RESULT_MASTER_NAME) or broker.master_name,
            get(celery.RESULT_SENTINEL_KWARGS) or broker.sentinel_kwargs,
            may_use_tls=urls.scheme(url) == urls.scheme(broker.url),
        )

    def _address(
        self, url: str, prefix: str, master_name: str, sentinel_kwargs: dict[str, Any], may_use_tls: bool = True
    ) -> Address:
        get = self._settings.get
        if urls.scheme(url) == "sentinel" and not master_name:
            where = self._settings.where_to_set(celery.MASTER_NAME)
            raise ShunterError(f"{urls.mask(url)} needs the name of the primary that it watches. Set {where}.")
        tls = None
        if urls.scheme(url) in ("rediss", "amqps") or (may_use_tls and get(celery.SSL_ACTIVE)):
            files = (get(celery.SSL_CACERT) or None, get(celery.SSL_CERT) or None, get(celery.SSL_KEY) or None)
            tls = Tls(*files, check_hostname=get(celery.SSL_CHECK_HOSTNAME))
        return Address(url, prefix, tls, master_name, sentinel_kwargs)


def _as_variable(queue: str) -> str:
    return "\0" + "".join(letter if letter.isalnum() else "_" for letter in queue.upper())
