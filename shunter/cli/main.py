"""Parse the command line, run the command, and turn errors into a message and an exit status."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from shunter.cli import commands
from shunter.cli.terminal import open_closed_streams, say, silence
from shunter.sdk.errors import ShunterError

BAD_USAGE = 2
INTERRUPTED = 130
_EXAMPLES = """\
examples:
  shunter run -- sh -c 'echo hello'    run one command
  shunter run tasks.txt                run a file of commands, one a line
  shunter standalone                   start a private Redis, a worker and Flower
  shunter worker -q spark,quark -c 8   take tasks from two queues, eight at a time

Exit status: 0 when all went well, 1 when a task failed or a check is unhealthy, 2 for bad usage, settings or input."""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("shunter", import_module("importlib.metadata").version("shunter"))
        parser.exit()


class _Parser(argparse.ArgumentParser):
    """A class, so that the parsers of the commands suggest too."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "suggest_on_error": True})


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="shunter",
        description="Run commands and Python functions on Celery workers, routed by queue and team.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    parser.add_argument("--config", metavar="FILE", help="the settings file (default: $AIRFLOW_HOME/airflow.cfg)")
    subcommands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(subcommands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    # The collector would otherwise take a fifth of a short command's time, in imports and again at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    open_closed_streams()
    words = list(sys.argv[1:] if arguments is None else arguments)
    # argparse would drop a second `--`, which belongs to the user's command.
    split = words.index("--") if "--" in words else len(words)
    parser = build_parser()
    options, unknown = parser.parse_known_args(words[:split])
    if unknown:
        hint = " To run one command: shunter run -- CMD ARG" if "after_dashes" in options else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{hint}")
    if split < len(words):
        if "after_dashes" not in options:
            parser.error("only `shunter run` takes a command after --")
        options.after_dashes = words[split + 1 :]
    try:
        status = int(options.handler(options) or 0)
        sys.stdout.flush()
    except ShunterError as error:
        say(f"error: {error}")
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        silence(sys.stdout)
        return 0
    return status
