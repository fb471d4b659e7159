"""Run the cases, each on a fresh site, and print a table of medians with their spread."""

import argparse
import json
import signal
import tempfile
from contextlib import closing
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from benchmarks import cases
from benchmarks.figures import HEADER
from tests.harness import Site


def all_cases():
    modules = [import_module(f"{cases.__name__}.{found.name}") for found in iter_modules(cases.__path__)]
    named = ((name, value) for module in modules for name, value in vars(module).items())
    return {name.removeprefix("measure_"): value for name, value in named if name.startswith("measure_")}


def main():
    known = all_cases()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--save", type=Path, metavar="FILE", help="append the figures to FILE, as JSON lines")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"expected cases among {', '.join(known)}, found {', '.join(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    print(HEADER)
    for name in options.cases or known:
        with tempfile.TemporaryDirectory(prefix="shunter-bench-") as folder, closing(Site(Path(folder))) as site:
            for figure in known[name](site):
                print(figure.row(), flush=True)
                if options.save:
                    with options.save.open("a") as file:
                        print(json.dumps(asdict(figure)), file=file)


if __name__ == "__main__":
    main()
