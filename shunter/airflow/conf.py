"""Read a scope through Airflow's own parser, so that its secrets backends and renamed options work as ever."""

import json
import os
import ssl
from collections.abc import Iterator
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from airflow.configuration import AIRFLOW_CONFIG, AIRFLOW_HOME, conf

from shunter.airflow.scope import Scope
from shunter.broker_config.option import Option, all_options
from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import FREE_SECTIONS, plain_key, section_name, variable_name
from shunter.sdk.errors import ShunterError, suggest

_STOCK_CONFIG = "airflow.providers.celery.executors.default_celery.DEFAULT_CELERY_CONFIG"
_LONG_LEASE = 600
_NO_POOL = "each workload gets a process of its own, forked when it starts."
_NO_WAITING = "a thread publishes in batches and tries until the broker answers, so the scheduler never waits."
#: The stock options that change nothing here, each with its stock default and the reason.
NO_EFFECT = {
    "broker_connection_retry_on_startup": ("True", "a worker that finds no broker at its start says so and exits."),
    "celery_app_name": ("airflow.providers.celery.executors.celery_executor", "no key or message holds the name."),
    "mp_forkserver_preload": ("", _NO_POOL),
    "mp_start_method": ("", _NO_POOL),
    "operation_timeout": ("1.0", _NO_WAITING),
    "pool": ("prefork", _NO_POOL),
    "ssl_mutual_tls": ("True", "TLS is mutual whenever ssl_cert is set."),
    "sync_parallelism": ("0", _NO_WAITING),
    "task_acks_late": ("True", "a workload is always held under a lease until it ends."),
    "task_publish_max_retries": ("3", _NO_WAITING),
    "task_track_started": ("True", "starts are pushed to the scheduler, not stored."),
    "worker_prefetch_multiplier": ("1", "a worker takes a workload only for a free slot."),
}
#: The stock options that are read in this folder alone.
READ_HERE = {
    "celery_config_options",
    "extra_celery_config",
    "json_logs",
    "task_logs_to_stdout",
    "worker_autoscale",
    "worker_enable_remote_control",
    "worker_umask",
}
#: Celery's own names, as celery_config_options and extra_celery_config spell them.
_CELERY_OPTIONS: dict[str, Option[Any]] = {
    "broker_url": celery.BROKER_URL,
    "database_engine_options": celery.RESULT_ENGINE_OPTIONS,
    "result_backend": celery.RESULT_BACKEND,
    "result_expires": celery.RESULT_RETENTION,
    "worker_concurrency": celery.WORKER_CONCURRENCY,
}
_CELERY_SECTIONS = {
    "broker_transport_options": celery.TRANSPORT_SECTION,
    "result_backend_transport_options": celery.RESULT_TRANSPORT_SECTION,
}
_CELERY_TLS = {"ca_certs": celery.SSL_CACERT, "certfile": celery.SSL_CERT, "keyfile": celery.SSL_KEY}

Values = dict[tuple[str, str], str]


def written(team: str | None, section: str, key: str) -> str:
    """What the user has set. Never a default: the stock broker_url names a host."""
    in_file = _in_file(team, section)
    ways = [name for name in (key, f"{key}_cmd", f"{key}_secret") if name in in_file or _in_env(team, section, name)]
    if not ways:
        return ""
    try:
        value = conf.get(section, key, fallback="", team_name=team)
    except Exception as error:
        # Airflow's own message quotes what a command printed.
        raise ShunterError(
            f"[{section_name(team, section)}] {key} could not be read ({type(error).__name__}). "
            "Check the command or the secret that gives it."
        ) from None
    # A command or secret that Airflow skips, or that gives nothing, leaves the default, which an unknown team gets too.
    if key not in ways and value == conf.get(section, key, fallback="", team_name="no such team"):
        return ""
    return str(value or "").strip()


def _in_env(team: str | None, section: str, key: str) -> bool:
    return variable_name(team, section, key) in os.environ


def _in_file(team: str | None, section: str) -> list[str]:
    return list(conf._sections.get(section_name(team, section), ()))


def _keys(team: str | None, section: str) -> set[str]:
    """Airflow's `getsection` misses a section that only variables set."""
    start = variable_name(team, section, "")
    in_variables = [name.removeprefix(start).lower() for name in os.environ if name.startswith(start)]
    return {plain_key(key) for key in [*_in_file(team, section), *in_variables]}


def read_scope(team: str | None) -> Scope:
    """Raises ShunterError for settings that cannot be used."""
    options = [each for each in all_options() if each.section.startswith(("celery", "operators", "shunter"))]
    declared = {(each.section, each.key) for each in options if each.per_team or team is None}
    places = declared | {(section, key) for section in FREE_SECTIONS for key in _keys(team, section)}
    values = {place: value for place in places if (value := written(team, *place))}
    remarks = list(_without_effect(team, declared))
    if autoscale := written(team, "celery", "worker_autoscale"):
        values["celery", "worker_concurrency"] = autoscale.partition(",")[0].strip()
    if unused := _overlay(values, _celery_config(team)):
        remarks.append(f"these Celery settings have no effect, as Celery's pool runs no task: {', '.join(unused)}.")
    _choose_result_backend(values, team)
    scope = _place(values, team, remarks)
    settings = scope.settings()
    if (lease := settings.get(celery.VISIBILITY_TIMEOUT)) > _LONG_LEASE:
        remarks.append(
            f"visibility_timeout is {lease:g} s, so a dead worker goes unnoticed that long. Here it is a lease that "
            "workers renew, and limits no task: remove it once no stock worker or scheduler reads these settings."
        )
    return scope


def _without_effect(team: str | None, declared: set[tuple[str, str]]) -> Iterator[str]:
    for section in ("celery", celery.TRANSPORT_SECTION, celery.RESULT_TRANSPORT_SECTION):
        known = {key for place, key in declared if place == section} | (READ_HERE if section == "celery" else set())
        for key in sorted(_keys(team, section) - known):
            default, reason = NO_EFFECT.get(key) or ("", f"there is no such option here.{suggest(key, known)}")
            if written(team, section, key).lower() in ("", default.lower()):
                continue
            if section == celery.TRANSPORT_SECTION:
                yield f"[{section}] {key} applies only to the connection for events and remote control."
            else:
                yield f"[{section}] {key} has no effect: {reason}"
    if written(team, "logging", "celery_stdout_stderr_separation").lower() not in ("", "false"):
        yield "[logging] celery_stdout_stderr_separation has no effect: the worker's own log goes to stderr."


def _celery_config(team: str | None) -> dict[str, Any]:
    """What the user has set in Celery's own terms."""
    try:
        config = dict(json.loads(written(team, "celery", "extra_celery_config") or "{}"))
    except ValueError, TypeError:
        raise ShunterError("[celery] extra_celery_config: expected a JSON object. Correct it.") from None
    if (path := written(team, "celery", "celery_config_options")) not in ("", _STOCK_CONFIG):
        try:
            custom = dict(resolve_name(path))
        except Exception as error:
            cause = error if isinstance(error, ImportError | AttributeError) else type(error).__name__
            raise ShunterError(
                f"[celery] celery_config_options: expected the dotted path of a dict, and {path} failed ({cause}). "
                "It need hold only what you change: drop any import of DEFAULT_CELERY_CONFIG."
            ) from None
        # Most such dicts start as a copy of the stock one.
        stock = resolve_name(_STOCK_CONFIG) if find_spec("airflow.providers.celery") else {}
        config |= {name: value for name, value in custom.items() if name not in stock or stock[name] != value}
    for name in ("broker_url", "result_backend") if team is None else ():
        if value := os.environ.get(f"CELERY_{name.upper()}"):
            config[name] = value
    return config


def _overlay(values: Values, config: dict[str, Any]) -> list[str]:
    """Returns the names that mean nothing here."""
    unused = []
    for name, value in config.items():
        if option := _CELERY_OPTIONS.get(name):
            values[option.section, option.key] = _text(value)
        elif name in _CELERY_SECTIONS and isinstance(value, dict):
            values |= {(_CELERY_SECTIONS[name], key): _text(each) for key, each in value.items()}
        elif name == "broker_use_ssl":
            values["celery", "ssl_active"] = str(bool(value))
            for key, each in value.items() if isinstance(value, dict) else ():
                if option := _CELERY_TLS.get(key.removeprefix("ssl_")):
                    values[option.section, option.key] = _text(each)
                elif not (key.endswith("cert_reqs") and each == ssl.CERT_REQUIRED):
                    unused.append(f"{name}.{key}")
        else:
            unused.append(name)
    return sorted(unused)


def _text(value: Any) -> str:
    if hasattr(value, "total_seconds"):
        return str(value.total_seconds())
    return "" if value is None else json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)


def _choose_result_backend(values: Values, team: str | None) -> None:
    """The global scope keeps the stock default, where stock workers write. A team has no database of its own."""
    url = values.get(("celery", "result_backend"))
    if not url and team is None:
        url = f"db+{conf.get('database', 'sql_alchemy_conn')}"
    if url:
        driver = "psycopg" if find_spec("psycopg") else "psycopg2"
        values["celery", "result_backend"] = url.replace("db+postgresql://", f"db+postgresql+{driver}://", 1)


def _place(values: Values, team: str | None, remarks: list[str]) -> Scope:
    multi_team = {variable_name(None, "core", core.MULTI_TEAM.key): str(conf.getboolean("core", "multi_team"))}
    # Other scopes are there by name only, to suggest one for a misspelled team.
    variables = {name: "" for name in os.environ if name.startswith("AIRFLOW__")} | multi_team
    scope = Scope(team, AIRFLOW_HOME, AIRFLOW_CONFIG, variables, {name: {} for name in conf.sections()}, remarks)
    for (section, key), value in values.items():
        name = variable_name(team, section, key)
        # Airflow has lowered the case of a queue's name, and a variable is matched without regard to it.
        if name in os.environ or section == celery.QUEUE_BROKERS_SECTION:
            scope.variables[name] = value
        else:
            scope.sections.setdefault(section_name(team, section), {})[key] = value
    return scope
