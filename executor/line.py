"""The `[core] executor` line: `LocalExecutor;team_a=fast:CeleryExecutor,my.module.Executor`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shunter.broker_config.team_names import check_team_name
from shunter.executor import BUILT_IN
from shunter.sdk.errors import ShunterError, quote

_CLASS_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
_WORD = re.compile(r"[\w-]+")
#: Other names of the built-ins, so that an airflow.cfg works as it is.
_SAME_AS = {
    "airflow.executors.local_executor.LocalExecutor": "LocalExecutor",
    "airflow.providers.celery.executors.celery_executor.CeleryExecutor": "CeleryExecutor",
    "shunter.airflow.CeleryExecutor": "CeleryExecutor",
    **{f"{module}.{name}": name for name, home in BUILT_IN.items() for module in (home, "shunter.executor")},
}


@dataclass(frozen=True)
class Entry:
    """One executor of the line."""

    #: A built-in's name, or a dotted path.
    executor: str
    alias: str | None = None
    team: str | None = None

    @property
    def label(self) -> str:
        return self.alias or self.executor

    @property
    def class_name(self) -> str:
        return self.executor.rpartition(".")[2]


def find_entry(entries: Sequence[Entry], name: str) -> Entry | None:
    """Among the entries of one block: by alias, built-in name or dotted path, and failing that by class name."""
    name = _SAME_AS.get(name, name)
    exact = [entry for entry in entries if name in (entry.alias, entry.executor)]
    return next(iter(exact or [entry for entry in entries if entry.class_name == name]), None)


def parse_line(line: str) -> list[Entry]:
    """In the order written. Raises ShunterError for the first broken rule that the line alone can show."""
    entries: list[Entry] = []
    for block in filter(None, (block.strip() for block in line.split(";"))):
        team, names = _split_block(block)
        _check_place(block, team, entries)
        for name in names.split(","):
            entry = _parse_entry(name.strip(), block, team)
            _check_unique(entry, block, entries)
            entries.append(entry)
    if not entries:
        raise ShunterError(f"expected at least one global executor, found {quote(line)}. Write LocalExecutor.")
    _check_aliases(entries)
    return entries


def _split_block(block: str) -> tuple[str | None, str]:
    team, equals, names = (part.strip() for part in block.partition("="))
    if not equals:
        return None, block
    if "=" in names or "," in team or len(team.split()) > 1:
        raise ShunterError(f"expected `;` before each team's block, found {quote(block)}. Add it.")
    if team:
        check_team_name(team)
    return team or None, names


def _check_place(block: str, team: str | None, before: list[Entry]) -> None:
    if team and not before:
        raise ShunterError(
            f"expected a global executor before any team's block, found {quote(block)} first. "
            "Begin the line with the global block, as in `LocalExecutor;`."
        )
    if team is None and before and before[-1].team:
        raise ShunterError(f"the global block {quote(block)} comes after a team's. Move it to the start of the line.")
    if team is None and before:
        raise ShunterError(f"{quote(block)} is a second global block. Join the global executors with `,`, not `;`.")
    if any(entry.team == team for entry in before):
        raise ShunterError(f"the team {team!r} has a second block, {quote(block)}. Join its executors with `,` in one.")


def _parse_entry(text: str, block: str, team: str | None) -> Entry:
    alias, colon, name = (part.strip() for part in text.rpartition(":"))
    if not name:
        raise ShunterError(f"an executor's name is missing in {quote(block)}. Add it, or remove the separator.")
    if colon and not _WORD.fullmatch(alias):
        raise ShunterError(
            f"expected Alias:Executor, with an alias of letters, digits, - and _, found {quote(text)}. "
            "A class path has dots only."
        )
    name = _SAME_AS.get(name, name)
    if name not in BUILT_IN and not _CLASS_PATH.fullmatch(name):
        # They all end in "Executor", so only the start tells a slip from an executor that is not ours.
        nearest = "".join(f" Did you mean {each!r}?" for each in BUILT_IN if each[:3].lower() == name[:3].lower())
        raise ShunterError(
            f"expected LocalExecutor, CeleryExecutor or the dotted path of a class, found {quote(name)}.{nearest} "
            "Executors are separated by `,` and teams by `;`."
        )
    return Entry(name, alias or None, team)


def _check_unique(entry: Entry, block: str, before: list[Entry]) -> None:
    if any(other.team == entry.team and other.executor == entry.executor for other in before):
        raise ShunterError(f"{entry.executor} appears twice in {quote(block)}. Keep one.")


def _check_aliases(entries: list[Entry]) -> None:
    """No alias may make a task's choice ambiguous."""
    seen: set[str] = set()
    # `CeleryExecutor:shunter.airflow.CeleryExecutor` is how Airflow is told to use ours, and may be in any block.
    for entry in (entry for entry in entries if entry.alias and entry.alias != entry.executor):
        written = quote(f"{entry.alias}:{entry.executor}", 200)
        if entry.label in seen:
            raise ShunterError(f"the alias {quote(entry.alias)} is used a second time in {written}. Rename one.")
        seen.add(entry.label)
        others = (other.class_name for other in entries if other.executor != entry.executor)
        if entry.label in others or (entry.alias in BUILT_IN and entry.executor in BUILT_IN):
            raise ShunterError(f"the alias in {written} is the name of another executor. Choose a different alias.")
