"""Settings that are written somewhere and read nowhere, because a name is slightly wrong.

A file is often shared with Airflow, so a name that is unknown and unlike any of ours is left alone.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from shunter.broker_config.option import all_options
from shunter.broker_config.settings import FREE_SECTIONS, Settings, plain_key, section_name, variable_name
from shunter.sdk.errors import quote, suggest

_VARIABLE = re.compile(r"AIRFLOW__(?:(?P<team>[^_].*?)___)?(?P<section>[^_].*?)__(?P<key>[^_].*)")
#: How alike two names must be, from 0 to 1. One slip in ten letters passes; Airflow's own options do not.
_ALIKE = 0.88
#: Airflow has the same key in many sections, but none of these sections' keys in another of them.
_OFTEN_CONFUSED = {"core", "operators", "shunter", "celery", "celery_broker_transport_options"}


def near_misses(settings: Settings, teams: Collection[str]) -> list[str]:
    """A sentence for each, with the remedy. `teams` are those that exist."""
    names = _Names(teams)
    found = [problem for name in sorted(settings.environ) for problem in names.of_variable(name)]
    for section, values in settings.sections.items():
        found += names.of_section(f"[{section}] of {settings.path}", section, values)
    return list(dict.fromkeys(found))


class _Names:
    def __init__(self, teams: Collection[str]) -> None:
        self._teams = teams
        self._options = {(option.section, option.key): option for option in all_options()}
        self._sections = {section for section, _ in self._options} | set(FREE_SECTIONS)

    def of_variable(self, name: str) -> Iterator[str]:
        if not name.upper().startswith("AIRFLOW_"):
            return
        parts = _VARIABLE.fullmatch(name) if name.isupper() else None
        team, section, key = (part and part.lower() for part in parts.groups()) if parts else (None, "", "")
        if section not in self._sections and (meant := self._with_right_underscores(name)):
            rule = " A team's name is followed by three underscores." if "___" in meant else ""
            yield f"${name} is not read. Rename it to {meant}.{rule}"
        elif section and key:
            yield from self._of_team(f"${name}", team)
            if place := self._nearest(section, key):
                yield f"${name} is not read. Did you mean {variable_name(team, *place)}?"
            yield from self._of_scope(f"${name}", team, section, key)

    def of_section(self, source: str, name: str, keys: Collection[str]) -> Iterator[str]:
        if meant := self._with_right_separator(name, keys):
            yield f"{source} is not read. Rename it to [{meant}]."
            return
        team, _, section = name.rpartition("=")
        yield from self._of_team(source, team)
        for key in keys:
            if place := self._nearest(section, key):
                yield f"{key} in {source} is not read. Did you mean {place[1]} in [{section_name(team, place[0])}]?"
            yield from self._of_scope(f"{key} in {source}", team, section, key)

    def _of_team(self, source: str, team: str | None) -> Iterator[str]:
        if team and team not in self._teams:
            yield (
                f"{source} is for the team {quote(team)}, which does not exist.{suggest(team, self._teams)} "
                "Correct the name, create the team, or remove the setting."
            )

    def _of_scope(self, source: str, team: str | None, section: str, key: str) -> Iterator[str]:
        if team and (option := self._options.get((section, plain_key(key)))) and not option.per_team:
            yield f"{source} is not read: {option} holds for the whole installation. Set it without a team."

    def _with_right_underscores(self, name: str) -> str | None:
        for section in sorted(self._sections, key=len, reverse=True):
            if parts := re.fullmatch(rf"airflow_+(?:(.+?)(_+))??{section}(_+)(.+)", name.lower()):
                team, before, after, key = parts.groups()
                is_team = not team or team in self._teams or min(len(before), len(after)) > 1
                if is_team and (section in FREE_SECTIONS or (section, plain_key(key)) in self._options):
                    return variable_name(team, section, key)
        return None

    def _with_right_separator(self, name: str, keys: Collection[str]) -> str | None:
        """`[team_a.celery]`, `[celery=team_a]`, or `[team_a]` alone."""
        if name.rpartition("=")[2] in self._sections:
            return None
        for team in self._teams:
            if name == team and (sections := [section for section, key in self._options if key in keys]):
                return section_name(team, sections[0])
            parts = re.fullmatch(rf"{team}[\W_]+(.+)|(.+?)[\W_]+{team}", name)
            if parts and (section := parts[1] or parts[2]) in self._sections:
                return section_name(team, section)
        return None

    def _nearest(self, written_section: str, written_key: str) -> tuple[str, str] | None:
        """The section and key that were probably meant, unless these are they."""
        if written_key in (key for section, key in self._options if section == written_section):
            return None
        section, key = _alike(written_section, self._sections, 0.85), plain_key(written_key)
        if section is None:
            return None
        suffix = written_key.removeprefix(key)
        if nearest := _alike(key, (each for place, each in self._options if place == section), _ALIKE):
            meant = section, nearest + suffix
        elif section in _OFTEN_CONFUSED - set(FREE_SECTIONS):
            homes = [place for place, each in self._options if each == key and place in _OFTEN_CONFUSED]
            meant = (homes[0] if homes else written_section), written_key
        else:
            meant = (section if section in FREE_SECTIONS else written_section), written_key
        return None if meant == (written_section, written_key) else meant


def _alike(name: str, known: Iterable[str], cutoff: float) -> str | None:
    return next(iter(get_close_matches(name, list(known), n=1, cutoff=cutoff)), None)
