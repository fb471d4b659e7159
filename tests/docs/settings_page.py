"""Write the reference in docs/settings.md from the option declarations: `python -m tests.docs.settings_page`."""

from itertools import groupby
from pathlib import Path

from shunter.broker_config.option import all_options

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
COMMAND = ".venv/bin/python -m tests.docs.settings_page"
MARK = f"<!-- The rest is written from broker_config/options/ by: {COMMAND} -->\n"


def current_page():
    lines = [PAGE.read_text().partition(MARK)[0] + MARK.rstrip()]
    in_order = sorted(all_options(), key=lambda option: (option.section != "core", option.section))
    for section, options in groupby(in_order, lambda option: option.section):
        lines += ["", f"### `[{section}]`", "", "| Key | Type | Default | Scope | Meaning |", "|---|---|---|---|---|"]
        lines += map(_row, options)
    return "\n".join([*lines, ""])


def _row(option):
    cells = (
        f"`{option.key}`",
        option.type.name + (", secret" if option.secret else ""),
        f"`{option.default}`" if option.default else "",
        "team" if option.per_team else "all",
        option.meaning.replace("|", r"\|"),
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    PAGE.write_text(current_page())
