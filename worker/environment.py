"""The environment that tasks start from: the worker's own, less our settings and credentials."""

import re
from string import Template

from shunter.broker_config import urls
from shunter.broker_config.option import all_options
from shunter.broker_config.options.celery import QUEUE_BROKERS_SECTION
from shunter.broker_config.settings import Settings

_OURS = re.compile(r"AIRFLOW__|AIRFLOW_CONFIG$|CELERY_|FLOWER_|SHUNTER_|REDISCLI_AUTH$")
_REFERENCE = re.compile(r"\$\{?(\w+)")
#: Where a database driver looks for the password that a URL leaves out.
_DRIVER_PASSWORDS = {"postgres": "PGPASSWORD", "mysql": "MYSQL_PWD", "mariadb": "MYSQL_PWD"}
_EVERYDAY = {"AIRFLOW_HOME", "HOME", "HOSTNAME", "LOGNAME", "PATH", "PWD", "USER"}


def task_environment(settings: Settings) -> dict[str, str]:
    """A credential is often in a second variable too, such as REDIS_PASSWORD. That one goes as well."""
    written = _secret_values(settings)
    referenced = {name for value in written for name in _REFERENCE.findall(value)}
    expanded = [Template(value).safe_substitute(settings.environ) for value in written]
    expanded += settings.fetched_values()
    for url in expanded:
        scheme = "" if urls.passwords(url) else url.partition("://")[0]
        referenced.update(name for driver, name in _DRIVER_PASSWORDS.items() if driver in scheme)
    passwords = {password for value in expanded for password in urls.passwords(value)}
    return {
        name: value
        for name, value in settings.environ.items()
        if name in _EVERYDAY
        or not (_OURS.match(name) or name in referenced or value in passwords or urls.passwords(value) & passwords)
    }


def _secret_values(settings: Settings) -> list[str]:
    """Those of every scope: a worker may share a file or an environment with other teams."""
    keys = tuple({option.key for option in all_options() if option.secret})
    in_file = [
        value
        for section, values in settings.sections.items()
        for key, value in values.items()
        if key.startswith(keys) or section.endswith(QUEUE_BROKERS_SECTION)
    ]
    return in_file + [
        value
        for name, value in settings.environ.items()
        if name.startswith("AIRFLOW__") and any(word in name.lower() for word in (*keys, QUEUE_BROKERS_SECTION))
    ]
