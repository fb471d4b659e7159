"""What Airflow learns of Shunter through its entry point: options to mask, and the `airflow celery` commands."""

from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distributions
from typing import Any

from shunter.broker_config.option import all_options
from shunter.broker_config.options.celery import QUEUE_BROKERS_SECTION
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError


def get_provider_info() -> dict[str, Any]:
    # Beside the stock provider, a second `celery` group would break every command, and a section declared twice
    # would replace the stock one whole.
    alone = not any(distributions(name="apache-airflow-providers-celery"))
    config: dict[str, Any] = {}

    def mask(section: str, key: str, meaning: str) -> None:
        # No defaults: Airflow would write them into new files, where they would look like the user's choice.
        blank = {"version_added": None, "type": "string", "example": None, "default": None}
        options = config.setdefault(section, {"description": None, "options": {}})["options"]
        options[key] = {"description": meaning, "sensitive": True, **blank}

    for option in all_options():
        if alone and option.secret and option.section.startswith("celery"):
            mask(option.section, option.key, option.meaning)
    for queue in _queues_with_brokers():
        mask(QUEUE_BROKERS_SECTION, queue, "The broker of this queue.")
    return {
        "package-name": "shunter",
        "name": "Shunter",
        "description": "A CeleryExecutor and its workers.",
        "config": config,
        "cli": ["shunter.airflow.cli.get_commands"] if alone else [],
    }


def _queues_with_brokers() -> set[str]:
    """Airflow masks only the keys that it is told of, and these are the user's to choose."""
    with suppress(ShunterError):
        settings = Settings.load()
        scopes = [settings, *(replace(settings, team=team) for team in settings.configured_teams())]
        return {key.lower() for scope in scopes for key in scope.keys(QUEUE_BROKERS_SECTION)}
    return set()
