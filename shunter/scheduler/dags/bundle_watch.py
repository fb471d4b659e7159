"""Watch one bundle, in a thread of its own, and keep a snapshot of what its files hold."""

import hashlib
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from shunter.bundles import Bundle
from shunter.sdk.errors import ShunterError

_MAY_HOLD_DAGS = re.compile(rb"shunter|dag", re.IGNORECASE)
_SHORTEST_PAUSE = 1.0
# Looking at a folder takes at most this share of a core, however many files it has.
_CPU_SHARE = 0.002


class Snapshot(NamedTuple):
    version: str | None
    root: str
    #: Of each Python file, and of each other file that a Dag file reads.
    digests: dict[str, bytes]
    #: The files to parse.
    candidates: frozenset[str]


class _Seen(NamedTuple):
    stamp: tuple[int, ...] | None
    digest: bytes
    may_hold_dags: bool


class BundleWatch:
    def __init__(self, bundle: Bundle, check: Callable[[], None], may_be_absent: bool) -> None:
        self.bundle = bundle
        #: Or why there is none. The same object for as long as nothing changes.
        self.latest: Snapshot | str | None = None
        #: Files to watch besides the Python ones. Replace it, do not change it.
        self.inputs: frozenset[str] = frozenset()
        self._check, self._may_be_absent = check, may_be_absent
        self._seen: dict[str, _Seen] = {}

    def start(self, on_change: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=(on_change,), name="shunter-bundle", daemon=True).start()

    def _run(self, on_change: Callable[[], None]) -> None:
        while True:
            began, seen_before = time.thread_time(), self._seen
            found: Snapshot | str
            try:
                found = self._look()
            except Exception as error:  # A plugin's bundle may raise anything.
                found = str(error) if isinstance(error, ShunterError) else f"{type(error).__name__}: {error}"
            cost = time.thread_time() - began if seen_before and found == self.latest else 0
            if found != self.latest:
                self.latest = found
                on_change()
            time.sleep(self.bundle.refresh_interval or max(_SHORTEST_PAUSE, cost / _CPU_SHARE))

    def _look(self) -> Snapshot:
        self._check()
        version = self.bundle.refresh()
        root = str(self.bundle.fetch(version))
        if not (os.access(root, os.R_OK | os.X_OK) and os.path.isdir(root)) and (
            os.path.lexists(root) or not self._may_be_absent
        ):
            raise ShunterError(f"{root} is not a folder that can be read. Correct its path or its permissions.")
        python = set(_python_files(root, "", {os.path.realpath(root)}))
        self._seen = {file: self._examine(root, file) for file in python | self.inputs}
        ignored = _ignore_patterns(root)
        candidates = (file for file in python if self._seen[file].may_hold_dags)
        return Snapshot(
            version,
            root,
            {file: seen.digest for file, seen in self._seen.items()},
            frozenset(file for file in candidates if not (ignored and any(_matches(file, each) for each in ignored))),
        )

    def _examine(self, root: str, file: str) -> _Seen:
        try:
            status = os.stat(f"{root}/{file}")
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if (seen := self._seen.get(file)) and seen.stamp == stamp:
                return seen
            if not stat.S_ISREG(status.st_mode):
                return _Seen(stamp, b"", True)
            with open(f"{root}/{file}", "rb") as opened:
                # With its NULs dropped, a file in UTF-16 is parsed too, and so reported.
                may_hold_dags = bool(_MAY_HOLD_DAGS.search(opened.read(16 << 20).replace(b"\0", b"")))
                opened.seek(0)
                return _Seen(stamp, hashlib.file_digest(opened, "sha256").digest(), may_hold_dags)
        except OSError:
            return _Seen(None, b"", True)  # Parsing it will say what is wrong.


def _python_files(root: str, folder: str, linked: set[str]) -> Iterator[str]:
    """Also each folder that cannot be listed. `linked` keeps links from leading round in a circle."""
    try:
        entries = list(os.scandir(f"{root}/{folder}"))
    except OSError:
        yield from [folder] if folder else []
        return
    for entry in entries:
        name = entry.name
        if name.startswith(".") or name in ("__pycache__", "site-packages") or not name.isprintable():
            continue
        with suppress(OSError):
            if name.endswith(".py") and entry.is_file():
                yield folder + name
            elif entry.is_dir() and (target := os.path.realpath(entry)) not in linked:
                yield from _python_files(root, f"{folder}{name}/", linked | {target})


def _ignore_patterns(root: str) -> list[str]:
    with suppress(FileNotFoundError):
        lines = Path(root, ".airflowignore").read_text("utf-8-sig", errors="replace").splitlines()
        return [pattern for line in lines if (pattern := line.partition("#")[0].strip().strip("/"))]
    return []


def _matches(file: str, pattern: str) -> bool:
    """A pattern names a file or a folder, at any depth."""
    pattern = pattern.removeprefix("**/")
    return fnmatch(f"/{file}/", f"*/{pattern}/*")
