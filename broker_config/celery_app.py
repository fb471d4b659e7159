"""A Celery app for one broker of one scope: remote control, events, and what Flower connects with."""

import json
from typing import Any

from celery import Celery
from celery.app.defaults import DEFAULTS
from celery.app.utils import Settings as CeleryConfig

from shunter.broker_config import redis_client, urls
from shunter.broker_config.broker import Address, Broker
from shunter.broker_config.options import celery as options
from shunter.broker_config.rabbit import connection as rabbit
from shunter.broker_config.settings import Settings


class _ScopedConfig(CeleryConfig):  # type: ignore[misc]
    """Celery lets CELERY_BROKER_URL and its like override every app. They must never redirect a team."""

    broker_url = broker_read_url = broker_write_url = property(lambda self: self["broker_url"])
    result_backend = property(lambda self: self["result_backend"])


def make_app(settings: Settings, broker: Broker) -> Any:
    app = Celery("shunter", set_as_current=False, fixups=[])
    app.conf.finalize()
    app.conf = _ScopedConfig({}, [DEFAULTS])
    results = broker.results or broker.address
    app.conf.update(
        broker_url=broker.address.url,
        broker_use_ssl=_tls(broker.address),
        broker_transport_options=_transport_options(settings, broker.address),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        result_backend=results.url.replace("redis+socket://", "socket://"),
        result_backend_transport_options=_redis_options(results),
        redis_backend_use_ssl=_tls(results),
        database_engine_options=results.engine_options,
        result_expires=int(broker.retention),
        accept_content=["json"],
        worker_send_task_events=True,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def _tls(address: Address) -> dict[str, Any] | None:
    if address.tls is None:
        return None
    if address.is_redis:
        return redis_client.tls_options(address)
    return rabbit.tls_options(address)


def _redis_options(address: Address) -> dict[str, Any]:
    found: dict[str, Any] = {"global_keyprefix": address.prefix} if address.prefix else {}
    if urls.scheme(address.url) == "sentinel":
        found |= {"master_name": address.master_name, "sentinel_kwargs": redis_client.sentinel_options(address)}
    return found


def _transport_options(settings: Settings, address: Address) -> dict[str, Any]:
    ours = (options.VISIBILITY_TIMEOUT, options.KEY_PREFIX, options.MASTER_NAME, options.SENTINEL_KWARGS)
    passed_on = {
        key: _typed(found.value)
        for key, found in settings.section(options.TRANSPORT_SECTION).items()
        if all(key != option.key for option in ours)
    }
    if not address.is_redis:
        # Without these, closing a connection that has gone silent waits for ever.
        return {"read_timeout": rabbit.TIMEOUT, "write_timeout": rabbit.TIMEOUT, **passed_on}
    return {
        "socket_timeout": redis_client.SOCKET_TIMEOUT,
        "socket_connect_timeout": redis_client.SOCKET_TIMEOUT,
        "socket_keepalive": True,
        **passed_on,
        **_redis_options(address),
        # With it on, kombu sweeps the shared `unacked` keys, and would restart stock workers' running tasks.
        "ack_emulation": False,
    }


def _typed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
