"""Read `[dag_processor] dag_bundle_config_list`. It may hold passwords, so no message quotes it."""

import inspect
import re
from annotationlib import Format
from pkgutil import resolve_name
from typing import Any, get_type_hints

import msgspec

from shunter.broker_config.options import dags
from shunter.broker_config.settings import Settings
from shunter.bundles.base import Bundle, LocalBundle
from shunter.bundles.git import GitBundle
from shunter.sdk.errors import ShunterError, quote, suggest

_BUILT_IN: dict[str, type[Bundle]] = {
    "airflow.dag_processing.bundles.local.LocalDagBundle": LocalBundle,
    "airflow.providers.git.bundles.git.GitDagBundle": GitBundle,
    "shunter.bundles.LocalBundle": LocalBundle,
    "shunter.bundles.GitBundle": GitBundle,
}


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    classpath: str
    kwargs: dict[str, Any] = {}
    team_name: str | None = None


def load_bundles(settings: Settings) -> dict[str, Bundle]:
    """By name. Nothing of them is read yet."""
    settings = settings.for_team(None)
    found = settings.find(dags.BUNDLES)
    if not found.value:
        return {"dags-folder": LocalBundle(settings, "dags-folder")}
    where = f"{dags.BUNDLES} in {found.source}"
    try:
        entries = msgspec.json.decode(found.value, type=list[_Entry])
    except msgspec.DecodeError as error:
        raise ShunterError(
            f"{where}: expected a JSON list of objects with name, classpath, kwargs and team_name ({error})."
        ) from None
    bundles: dict[str, Bundle] = {}
    for entry in entries:
        try:
            if entry.name in bundles:
                raise ShunterError("another has the same name. Rename one.")
            bundles[entry.name] = _build(settings, entry)
        except ShunterError as error:
            raise ShunterError(f"{where}, the bundle {quote(entry.name)}: {error}") from None
    return bundles


def _build(settings: Settings, entry: _Entry) -> Bundle:
    if not re.fullmatch(r"\w[\w .-]{0,99}", entry.name):
        raise ShunterError("expected a name of up to 100 letters, digits and _ . - characters.")
    settings.for_team(entry.team_name or None)
    kind = _BUILT_IN.get(entry.classpath) or _find_class(settings, entry.classpath)
    signature = inspect.signature(kind, annotation_format=Format.FORWARDREF)
    try:
        signature.bind(settings, entry.name, **entry.kwargs)
    except TypeError as error:
        known = list(signature.parameters)[2:]
        raise ShunterError(f"its kwargs do not fit ({error}). They may be {', '.join(known)}.") from None
    for key, expected in get_type_hints(kind.__init__).items() if entry.classpath in _BUILT_IN else ():
        try:
            if entry.kwargs.get(key) is not None:
                msgspec.convert(entry.kwargs[key], expected)
        except msgspec.ValidationError as error:
            raise ShunterError(f"{key} in its kwargs is wrong ({error}).") from None
    bundle = kind(settings, entry.name, **entry.kwargs)
    bundle.team = entry.team_name or None
    return bundle


def _find_class(settings: Settings, classpath: str) -> type[Bundle]:
    from shunter.plugins import Plugins, plugins_folder

    try:
        found = Plugins(plugins_folder(settings)).find_type("bundle_types", classpath) or resolve_name(classpath)
    except Exception:
        found = None
    if not (isinstance(found, type) and issubclass(found, Bundle)):
        raise ShunterError(
            "expected shunter.bundles.LocalBundle, shunter.bundles.GitBundle, a plugin's bundle type or the path of a "
            f"subclass of shunter.bundles.Bundle, found {quote(classpath)}.{suggest(classpath, _BUILT_IN)}"
        )
    return found
