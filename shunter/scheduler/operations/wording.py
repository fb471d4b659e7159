"""Phrases that several answers share."""

import shlex


def span(seconds: float) -> str:
    """Such as 8s, 3m 20s or 2d 4h."""
    whole = max(0, round(seconds))
    for large, large_unit, small, small_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= large:
            rest = whole % large // small
            return f"{whole // large}{large_unit}" + (f" {rest}{small_unit}" if rest else "")
    return f"{whole}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def command(team: str | None, *words: object) -> str:
    """A command line that can be pasted into a shell."""
    return shlex.join(["shunter", *map(str, words), *(["--team", team] if team else [])])


def describe_scope(team: str | None) -> str:
    return f"the team {team!r}" if team else "the global scope"
