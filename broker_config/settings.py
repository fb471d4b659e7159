"""Settings for one scope, the installation or a team, each with where it came from."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shunter.broker_config import urls
from shunter.broker_config.config_file import Sections, read_config
from shunter.broker_config.locks import read_if_held
from shunter.broker_config.option import TEXT, Option, all_options
from shunter.broker_config.options import celery, core
from shunter.broker_config.team_names import check_team_name
from shunter.sdk.errors import ShunterError, quote, suggest

DEFAULT = "default"
STANDALONE = "shunter standalone"
STANDALONE_FILE = "standalone.url"
#: A key with one of these names a command, or a secret, that gives the value.
SUFFIXES = ("_cmd", "_secret")
#: The sections whose keys the user chooses.
FREE_SECTIONS = (celery.TRANSPORT_SECTION, celery.QUEUE_BROKERS_SECTION)
# Without braces, only a whole password in capitals: any other $ may be meant as it stands.
_UNEXPANDED = re.compile(r"\$\{\w+\}|(?<![^:])\$[A-Z][A-Z0-9_]+(?![^@,])")
_COMMAND_TIMEOUT = 30


@dataclass(frozen=True)
class Found:
    value: str
    source: str
    #: From a command or a secrets backend, and so never shown.
    fetched: bool = False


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
    def load(cls, config: str | os.PathLike[str] | None = None, environ: Mapping[str, str] | None = None) -> Settings:
        """The global scope, from the environment and airflow.cfg."""
        environ = dict(os.environ if environ is None else environ)
        home = Path(environ.get("AIRFLOW_HOME") or "~/airflow").expanduser().absolute()
        path = Path(config or environ.get("AIRFLOW_CONFIG") or home / "airflow.cfg").expanduser().absolute()
        sections = read_config(path) if config or os.path.exists(path) else {}
        return cls(environ, path, sections, home, standalone_url=read_if_held(home / "shunter" / STANDALONE_FILE))

    def for_team(self, team: str | None) -> Settings:
        if team is not None and not self.get(core.MULTI_TEAM):
            raise ShunterError(
                f"the team {quote(team)} was named, but teams are off. Set [core] multi_team = True, or name no team."
            )
        if team is not None:
            check_team_name(team)
        return replace(self, team=team)

    def get[T](self, option: Option[T]) -> T:
        found = self.find(option)
        # Not in `validate`: a host need not have the variables of secrets that it never uses.
        if option.secret and not found.fetched and (unset := _UNEXPANDED.search(found.value)):
            raise ShunterError(f"{option}: {found.source} uses {unset[0]}, which is not set. Set that variable.")
        return self.parse(option, found)

    def parse[T](self, option: Option[T], found: Found) -> T:
        try:
            return option.type.parse(found.value)
        except ValueError as error:
            raise ShunterError(
                f"{option}: {error}, found {quote(shown(option, found), 200)} in {found.source}. Correct it there."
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
            self._found[place] = self._look_up(*place)
        return self._found[place]

    def _look_up(self, team: str | None, section: str, key: str) -> Found | None:
        # Any variable outranks the file, so that a `_CMD` variable replaces a value that the file spells out.
        for read in (self._variable, self._in_file):
            if found := read(team, section, key):
                return found
            if team is None and (command := read(None, section, f"{key}_cmd")):
                return Found(_run_command(command.value, command.source, self.environ), command.source, fetched=True)
            if team is None and section != "secrets" and (secret := read(None, section, f"{key}_secret")):
                return Found(self._read_secret(secret.value, secret.source), secret.source, fetched=True)
        return None

    def section(self, section: str) -> dict[str, Found]:
        """Every value of a section whose keys are free, such as the transport options."""
        return {key: found for key in self.keys(section) if (found := self.lookup(section, key))}

    def keys(self, section: str) -> list[str]:
        """The keys that this scope sets in a section, without `_cmd` and `_secret`."""
        start = variable_name(self.team, section, "")
        written = dict(self.sections.get(section_name(self.team, section), {}))
        in_file = {key.lower() for key in written}
        for name, value in self.environ.items():
            if name.startswith(start) and (key := name.removeprefix(start).lower()) not in in_file:
                written[key] = value
        # A queue may well be called top_secret. Its value is a URL, which no command or secret's name is.
        return sorted({key if _is_url(self._expand(value)) else plain_key(key) for key, value in written.items()})

    def _written(self, team: str | None, section: str, key: str) -> Found | None:
        return self._variable(team, section, key) or self._in_file(team, section, key)

    def _variable(self, team: str | None, section: str, key: str) -> Found | None:
        name = variable_name(team, section, key)
        value = self.environ.get(name, "").strip()
        return Found(self._expand(value), f"${name}") if value else None

    def _in_file(self, team: str | None, section: str, key: str) -> Found | None:
        name = section_name(team, section)
        value = self.sections.get(name, {}).get(key)
        which = f"{key} in " if key.endswith(SUFFIXES) else ""
        return Found(self._expand(value), f"{which}[{name}] of {self.path}") if value else None

    def _expand(self, value: str) -> str:
        known = {**self.environ, "AIRFLOW_HOME": str(self.home)} if "$" in value else {}
        return os.path.expanduser(re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda at: known.get(at[1] or at[2], at[0]), value))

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
            f"{found.source} is skipped: {suffix} works only for global settings. Set {self.where_to_set(option)}."
            for option in (self.options() if self.team else [])
            for suffix in SUFFIXES
            if option.per_team and (found := self._written(self.team, option.section, option.key + suffix))
        ]

    def options(self) -> list[Option[Any]]:
        """Those that are declared, and one for each key that this scope sets in a free section."""
        options = {str(option): option for option in all_options()}
        for section in FREE_SECTIONS:
            kind = urls.BROKER_URL_TYPE if section == celery.QUEUE_BROKERS_SECTION else TEXT
            for key in self.keys(section):
                # Nothing says what a transport option holds, so it counts as a secret.
                options.setdefault(f"[{section}] {key}", Option(section, key, kind, "", "", secret=True))
        return [options[name] for name in sorted(options)]

    def validate(self) -> None:
        """Raise for the first wrong value among those written out. Commands and secrets wait until they are needed."""
        for option in self.options():
            if found := self._written(self.team if option.per_team else None, option.section, option.key):
                self.parse(option, found)

    def where_to_set(self, option: Option[Any]) -> str:
        team = self.team if option.per_team else None
        section = section_name(team, option.section)
        return f"{variable_name(team, option.section, option.key)}, or {option.key} in [{section}] of {self.path}"

    def configured_teams(self) -> set[str]:
        """The teams that have a setting of their own."""
        in_file = {section.partition("=")[0] for section in self.sections if "=" in section}
        matches = (re.match(r"AIRFLOW__((?:(?!__).)+_?|_)___(?!_)", name) for name in self.environ)
        return in_file | {match[1].lower() for match in matches if match}

    def missing(self, option: Option[Any]) -> ShunterError:
        """The error for a setting that this scope needs and lacks."""
        remedy = f"Set {self.where_to_set(option)}"
        wanted = variable_name(self.team, option.section, option.key)
        near = [name for name in self.environ if name != wanted and _letters(name) == _letters(wanted)]
        if self.team is None:
            remedy = f"Rename ${near[0]} to {wanted}" if near else f"{remedy}; or start `shunter standalone`"
            return ShunterError(f"{option} is not set. {remedy}.")
        problem = f"the team {quote(self.team)} has no {option.key}, and a team never uses the global one."
        teams = self.configured_teams()
        if self.team not in teams and (hint := suggest(self.team, teams)):
            return ShunterError(f"{problem}{hint} If not, set {self.where_to_set(option)}.")
        remedies = [f"Rename ${near[0]} to {wanted}."] if near else self.skipped() or [f"{remedy}."]
        return ShunterError(" ".join([problem, *remedies]))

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


def plain_key(key: str) -> str:
    return re.sub(f"({'|'.join(SUFFIXES)})$", "", key)


def shown(option: Option[Any], found: Found) -> str:
    """A value as it may be printed."""
    if not found.value or not (option.secret or found.fetched):
        return re.sub(r"(?<=://)[^/\s@]+@", "***@", found.value)
    if _is_url(found.value):
        return urls.mask(found.value)
    is_harmless = option.section == celery.TRANSPORT_SECTION and not re.search("pass|secret|token|key", option.key)
    return (
        found.value
        if is_harmless and not found.fetched and re.fullmatch(r"(?i)[\d.]+|true|false", found.value)
        else "***"
    )


def _is_url(value: str) -> bool:
    return bool(re.match(r"[\w+]+://", value))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.upper())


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
