"""What the commands that need the extra `api` share."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from shunter.cli.arguments import load_settings
from shunter.sdk.errors import ShunterError

if TYPE_CHECKING:
    from shunter.broker_config.settings import Settings
    from shunter.scheduler.database import Database

_MODULES = ("argon2", "cryptography", "fastapi", "jinja2", "jwt", "python_multipart", "uvicorn")
_MAX_INPUT = 1 << 20


def has_extra() -> bool:
    return all(map(find_spec, _MODULES))


def require_extra() -> None:
    if not has_extra():
        raise ShunterError("this command needs the extra `api`. Install it: pip install 'shunter[api]'")


@contextmanager
def opened(options: argparse.Namespace) -> Iterator[tuple[Settings, Database]]:
    from shunter.scheduler.database import Database

    require_extra()
    settings = load_settings(options)
    with closing(Database(settings)) as database:
        yield settings, database


def read_secret(prompt: str) -> str:
    """From standard input, so that it is in neither the shell's history nor the list of processes."""
    if sys.stdin.isatty():
        from getpass import getpass

        try:
            return getpass(f"{prompt}: ")
        except EOFError:
            return ""
    if len(data := sys.stdin.buffer.read(_MAX_INPUT + 1)) > _MAX_INPUT:
        raise ShunterError(f"expected at most {_MAX_INPUT >> 20} MiB on standard input, found more.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ShunterError("expected UTF-8 text on standard input. Encode raw bytes as base64.") from None
    return text.removesuffix("\n").removesuffix("\r")


def print_listing(
    options: argparse.Namespace, found: object, headings: Sequence[str], rows: Sequence[Sequence[object]], plural: str
) -> None:
    from shunter.cli import overview

    if options.json:
        overview.print_json(found)
    else:
        overview.show(overview.table(headings, [(row, False) for row in rows], f"There are no {plural}."))
