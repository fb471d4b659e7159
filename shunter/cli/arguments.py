"""Flags and argument types that several commands share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shunter.sdk.values import parse_duration

if TYPE_CHECKING:
    from shunter.broker_config.settings import Settings

type Commands = argparse._SubParsersAction[Any]
Handler = Callable[[argparse.Namespace], int | None]


def add_command(commands: Commands, name: str, handler: Handler, summary: str, **more: Any) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=description, **more)
    parser.set_defaults(handler=handler)
    parser.add_argument("--config", metavar="FILE", default=argparse.SUPPRESS, help="the settings file")
    return parser


def add_team(parser: argparse.ArgumentParser, meaning: str = "use this team's settings and broker") -> None:
    parser.add_argument("-t", "--team", help=meaning)


def add_json(parser: argparse.ArgumentParser, meaning: str = "print JSON") -> None:
    parser.add_argument("--json", action="store_true", help=meaning)


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}, found {text!r}") from None


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) <= 1_000_000):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1000000, found {text!r}")
    return int(text)


def load_settings(options: argparse.Namespace) -> Settings:
    """Those of `--team`, if the command has that flag, checked."""
    from shunter.broker_config.settings import Settings
    from shunter.cli.terminal import say

    settings = Settings.load(options.config).for_team(getattr(options, "team", None))
    settings.validate()
    for skipped in settings.skipped():
        say(f"warning: {skipped}")
    return settings
