"""Which names a team may have. A name is part of its variables' names, so no two may give the same variable."""

import re

from shunter.sdk.errors import ShunterError, quote

MAX_LENGTH = 50
_USABLE = re.compile(rf"(?!.*__)[a-z0-9_-]{{1,{MAX_LENGTH}}}")


def check_team_name(name: str, *, new: bool = False) -> None:
    """Airflow's teams may begin or end with `_` or `-`. A new one of ours may not: it reads as a typing slip."""
    if _USABLE.fullmatch(name) and not (new and name != name.strip("_-")):
        return
    nearest = "_".join(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", name.lower()))
    hint = f" Did you mean {nearest!r}?" if _USABLE.fullmatch(nearest) else ""
    raise ShunterError(
        f"expected a team's name of up to {MAX_LENGTH} lower-case letters and digits, "
        f"with single _ or - between them, found {quote(name)}.{hint}"
    )
