"""The `[core] executor` line: `LocalExecutor;team_a=fast:CeleryExecutor,my.module.Executor`."""

import re
from dataclasses import dataclass

from shunter.executor import BUILT_IN
from shunter.sdk.errors import ShunterError, quote, suggest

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

    def answers_to(self, name: str) -> bool:
        return name == self.alias or _SAME_AS.get(name, name) in (self.executor, self.executor.rpartition(".")[2])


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
    return entries


def _split_block(block: str) -> tuple[str | None, str]:
    team, equals, names = (part.strip() for part in block.partition("="))
    if not equals:
        return None, block
    if "=" in names or "," in team or len(team.split()) > 1:
        raise ShunterError(f"expected `;` before each team's block, found {quote(block)}. Add it.")
    if team and not _WORD.fullmatch(team):
        raise ShunterError(f"expected a team's name before `=`, found {quote(block)}.")
    return team or None, names


def _check_place(block: str, team: str | None, before: list[Entry]) -> None:
    if team and not before:
        raise ShunterError(
            f"expected a global executor before any team's block, found {quote(block)} first. "
            "Begin the line with one, as in `LocalExecutor;`."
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
        nearest = suggest(name, BUILT_IN) if name.lower()[:3] in ("cel", "loc") else ""
        raise ShunterError(
            f"expected LocalExecutor, CeleryExecutor or the dotted path of a class, found {quote(name)}.{nearest} "
            "Executors are separated by `,` and teams by `;`."
        )
    if alias in BUILT_IN and name in BUILT_IN and alias != name:
        raise ShunterError(f"the alias in {quote(text)} is the name of another executor. Choose a different alias.")
    return Entry(name, alias or None, team)


def _check_unique(entry: Entry, block: str, before: list[Entry]) -> None:
    if any(other.team == entry.team and other.executor == entry.executor for other in before):
        raise ShunterError(f"{entry.executor} appears twice in {quote(block)}. Keep one.")
    # An alias that is a built-in's own name is how Airflow is told to use ours in its place, in any block.
    if entry.alias and entry.alias != entry.executor and any(other.alias == entry.alias for other in before):
        raise ShunterError(f"the alias {entry.alias!r} is used a second time in {quote(block)}. Rename one.")
