"""Settings for one scope, the installation or a team, each with where it came from."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from shunter.broker_config import urls
from shunter.broker_config.config_file import Sections, read_config
from shunter.broker_config.locks import read_if_held
from shunter.broker_config.option import Option, all_options
from shunter.broker_config.options import celery, core
from shunter.broker_config.team_names import check_team_name
from shunter.sdk.errors import ShunterError, quote, suggest

T = TypeVar("T")
DEFAULT = "default"
STANDALONE = "shunter standalone"
STANDALONE_FILE = "standalone.url"
_COMMAND_TIMEOUT = 30


@dataclass(frozen=True)
class Found:
    value: str
    source: str


@dataclass(frozen=True, repr=False)
class Settings:
    environ: Mapping[str, str]
    path: Path
    sections: Sections
    home: Path
    team: str | None = None
    #: The broker of a `shunter standalone` that runs in this home.
    standalone_url: str | None = None
    _found: dict[tuple[str | None, str, str], Found | None] = field(default_factory=dict)

    @classmethod
    def load(cls, config: str | os.PathLike[str] | None = None, environ: Mapping[str, str] | None = None) -> "Settings":
        """The global scope, from the environment and airflow.cfg."""
        environ = dict(os.environ if environ is None else environ)
        home = Path(environ.get("AIRFLOW_HOME") or "~/airflow").expanduser().absolute()
        path = Path(config or environ.get("AIRFLOW_CONFIG") or home / "airflow.cfg").expanduser().absolute()
        sections = read_config(path) if config or path.exists() else {}
        settings = cls(environ, path, sections, home)
        if settings.is_set(core.EXECUTOR):
            return settings
        return replace(settings, standalone_url=read_if_held(home / "shunter" / STANDALONE_FILE), _found={})

    def for_team(self, team: str | None) -> "Settings":
        if team is not None and not self.get(core.MULTI_TEAM):
            raise ShunterError(
                f"the team {quote(team)} was named, but teams are off. Set [core] multi_team = True, or name no team."
            )
        if team is not None:
            check_team_name(team)
        return replace(self, team=team)

    def get(self, option: Option[T]) -> T:
        return self.parse(option, self.find(option))

    def parse(self, option: Option[T], found: Found) -> T:
        try:
            return option.type.parse(found.value)
        except ValueError as error:
            raise ShunterError(
                f"{option}: {error}, found {quote(shown(option, found.value), 200)} "
                f"in {found.source}. Correct it there."
            ) from None

    def find(self, option: Option[Any]) -> Found:
        found = self.lookup(option.section, option.key, per_team=option.per_team)
        if found is None and self.standalone_url:
            if option is core.EXECUTOR:
                return Found("CeleryExecutor", STANDALONE)
            if option is celery.BROKER_URL and self.team is None:
                return Found(self.standalone_url, STANDALONE)
        return found or Found(option.default, DEFAULT)

    def is_set(self, option: Option[Any]) -> bool:
        return self.find(option).source != DEFAULT

    def lookup(self, section: str, key: str, *, per_team: bool = True) -> Found | None:
        """The first value that is set and not empty. A team never falls back to a global one."""
        place = (self.team if per_team else None, section, key)
        if place not in self._found:
            self._found[place] = self._written(*place) or (None if place[0] else self._fetched(section, key))
        return self._found[place]

    def section(self, section: str) -> dict[str, Found]:
        """Every value of a section whose keys are free, such as the transport options."""
        start = variable_name(self.team, section, "")
        keys = {key.lower(): key for key in self.sections.get(section_name(self.team, section), {})}
        for name in self.environ:
            if name.startswith(start):
                keys.setdefault(name[len(start) :].lower(), name[len(start) :].lower())
        plain = sorted({re.sub(r"_(cmd|secret)$", "", key) for key in keys.values()})
        return {key: found for key in plain if (found := self.lookup(section, key))}

    def _written(self, team: str | None, section: str, key: str) -> Found | None:
        variable = variable_name(team, section, key)
        if value := self.environ.get(variable, "").strip():
            return Found(self._expand(value), f"${variable}")
        if value := self.sections.get(section_name(team, section), {}).get(key, ""):
            return Found(self._expand(value), f"[{section_name(team, section)}] of {self.path}")
        return None

    def _expand(self, value: str) -> str:
        expanded = re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda name: self.environ.get(name[1] or name[2], name[0]), value)
        return os.path.expanduser(expanded)

    def _fetched(self, section: str, key: str) -> Found | None:
        if command := self._written(None, section, f"{key}_cmd"):
            source = f"{key}_cmd in {command.source}"
            return Found(_run_command(command.value, source, self.environ), source)
        if section != "secrets" and (secret := self._written(None, section, f"{key}_secret")):
            source = f"{key}_secret in {secret.source}"
            return Found(self._read_secret(secret.value, source), source)
        return None

    def _read_secret(self, name: str, source: str) -> str:
        path = self.get(core.SECRETS_BACKEND)
        if not path:
            raise ShunterError(f"{source} needs a secrets backend, and none is set. Set {core.SECRETS_BACKEND}.")
        arguments = self.get(core.SECRETS_BACKEND_KWARGS)
        try:
            value = resolve_name(path)(**arguments).get_config(name)
        except Exception as error:
            # Only an import error is sure to hold no secret.
            cause = error if isinstance(error, ImportError) else type(error).__name__
            raise ShunterError(f"{source}: the secrets backend {path} failed ({cause}). Check [secrets].") from None
        if not value:
            raise ShunterError(f"{source}: the secrets backend {path} has no value named {quote(name)}. Store one.")
        return str(value).strip()

    def fetched_values(self) -> list[str]:
        """The values read so far, with variables expanded and commands run."""
        return [found.value for found in list(self._found.values()) if found]

    def skipped(self) -> list[str]:
        """A sentence for each `_cmd` or `_secret` that this team sets, to no effect."""
        return [
            f"{option.key}{suffix} in {found.source} is skipped: {suffix} works only for global settings. "
            f"Set {self.where_to_set(option)}."
            for option in (all_options() if self.team else [])
            for suffix in ("_cmd", "_secret")
            if option.per_team and (found := self._written(self.team, option.section, option.key + suffix))
        ]

    def validate(self) -> None:
        """Raise for the first wrong value among those written out. Commands and secrets wait until they are needed."""
        for option in all_options():
            if found := self._written(self.team if option.per_team else None, option.section, option.key):
                self.parse(option, found)

    def where_to_set(self, option: Option[Any]) -> str:
        team = self.team if option.per_team else None
        section = section_name(team, option.section)
        return f"{variable_name(team, option.section, option.key)}, or {option.key} in [{section}] of {self.path}"

    def configured_teams(self) -> set[str]:
        """The teams that have a setting of their own."""
        in_file = {section.partition("=")[0] for section in self.sections if "=" in section}
        matches = (re.match(r"AIRFLOW__(.+?)___", name) for name in self.environ)
        return in_file | {match[1].lower() for match in matches if match}

    def missing(self, option: Option[Any]) -> ShunterError:
        """The error for a setting that this scope needs and lacks."""
        if self.team is None:
            return ShunterError(f"{option} is not set. Set {self.where_to_set(option)}; or start `shunter standalone`.")
        teams = self.configured_teams()
        hint = "" if self.team in teams else suggest(self.team, teams)
        problem = f"the team {quote(self.team)} has no {option.key}, and a team never uses the global one.{hint}"
        return ShunterError(" ".join([problem, *(self.skipped() or [f"Set {self.where_to_set(option)}."])]))

    def state_dir(self, *parts: str) -> Path:
        """A folder for Shunter's own files, private to the user."""
        path = self.home.joinpath("shunter", *parts)
        try:
            (self.home / "shunter").mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ShunterError(
                f"cannot create {path}: {error.strerror}. Set AIRFLOW_HOME to a writable folder."
            ) from None
        return path


def variable_name(team: str | None, section: str, key: str) -> str:
    return f"AIRFLOW__{f'{team}___' if team else ''}{section}__{key}".upper()


def section_name(team: str | None, section: str) -> str:
    return f"{team}={section}" if team else section


def shown(option: Option[Any], value: str) -> str:
    """A value as it may be printed."""
    if not option.secret or not value:
        return value
    return urls.mask(value) if re.match(r"[\w+]+://", value) else "***"


def _run_command(command: str, source: str, environ: Mapping[str, str]) -> str:
    import subprocess

    try:
        done = subprocess.run(
            shlex.split(command), stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_TIMEOUT, env=environ
        )
    except subprocess.TimeoutExpired:
        problem = f"gave no answer in {_COMMAND_TIMEOUT} s"
    except (OSError, ValueError) as error:
        problem = f"cannot be run ({error})"
    else:
        if done.returncode == 0 and done.stdout.strip():
            return os.fsdecode(done.stdout).strip()
        problem = f"exited with code {done.returncode}" if done.returncode else "printed nothing"
    raise ShunterError(f"the command of {source} {problem}. It must print the value; run it by hand to see why not.")
