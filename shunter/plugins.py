"""Plugins: the Python files of a folder, and installed packages with a `shunter` entry point.

A plugin marks its functions with `hookimpl`. One that raises is reported, and stops nothing.
"""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from shunter.broker_config.options.dags import PLUGINS_FOLDER
from shunter.broker_config.settings import Settings

hookimpl = pluggy.HookimplMarker("shunter")
_hookspec = pluggy.HookspecMarker("shunter")
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Change:
    """A Dag's run, or one of its tasks, has entered a state."""

    dag_id: str
    run: int
    team: str | None
    state: str
    task: str | None = None
    reason: str | None = None


class Hooks:
    @_hookspec
    def on_run_state(self, change: Change) -> None:
        """A run has started or ended. Called where it is driven: in a scheduler, or in `resume` or `cancel`."""

    @_hookspec
    def on_task_state(self, change: Change) -> None:
        """The same for a task that has started, has begun to wait or to retry, or has ended."""

    @_hookspec
    def bundle_types(self) -> Mapping[str, type] | None:
        """Subclasses of `shunter.bundles.Bundle`, by the name to give as `classpath`."""

    @_hookspec
    def trigger_types(self) -> Mapping[str, type] | None:
        """Subclasses of `shunter.sdk.BaseTrigger`, by the name to give to `NamedTrigger`."""

    @_hookspec
    def api_routers(self) -> Sequence[Any] | None:
        """FastAPI routers, for the API server to serve."""


def plugins_folder(settings: Settings) -> Path:
    return Path(settings.get(PLUGINS_FOLDER) or settings.home / "plugins").absolute()


class Plugins:
    def __init__(self, folder: Path) -> None:
        self._manager = pluggy.PluginManager("shunter")
        self._manager.add_hookspecs(Hooks)
        for path in sorted(folder.glob("[!_.]*.py")):
            self._register(path.name, partial(_import_file, path))
        for entry in entry_points(group="shunter"):
            self._register(entry.name, entry.load)

    def _register(self, name: str, load: Callable[[], object]) -> None:
        try:
            self._manager.register(load(), name)
        except Exception, SystemExit:
            log.exception("the plugin %s cannot be loaded, and is left out", name)

    def implements(self, hook: str) -> bool:
        return bool(getattr(self._manager.hook, hook).get_hookimpls())

    def call(self, hook: str, **arguments: Any) -> list[Any]:
        """What each plugin returns, unless that is None. pluggy's own call would stop at the first that raises."""
        returned = []
        for each in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                returned.append(each.function(*(arguments[name] for name in each.argnames)))
            except Exception, SystemExit:
                log.exception("the plugin %s failed in %s", each.plugin_name, hook)
        return [each for each in returned if each is not None]

    def find_type(self, hook: str, name: str) -> Any:
        return next((types[name] for types in self.call(hook) if isinstance(types, Mapping) and name in types), None)


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"shunter_plugin__{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
