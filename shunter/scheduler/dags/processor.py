"""The Dag processor: it parses each file that has changed, in a supervised process with a time limit."""

import itertools
import logging
import re
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
from sqlalchemy.exc import IntegrityError

from shunter.broker_config.options import dags as options
from shunter.broker_config.waker import Waker
from shunter.bundles import load_bundles
from shunter.executor.local import LocalExecutor
from shunter.scheduler.dags.bundle_watch import BundleWatch, Snapshot
from shunter.scheduler.dags.catalog import DagError
from shunter.scheduler.dags.components import PROCESSOR, Presence
from shunter.scheduler.dags.store import TAKEN, DagStore, Parsed
from shunter.scheduler.installation import Installation
from shunter.sdk import Attempt, Outcome, Task

_REVIEW_INTERVAL = 60.0
# A file may depend on what cannot be watched, such as an installed package.
_PARSE_AGAIN = 3600.0
# A file that takes longer no longer keeps the others waiting.
_SLOW = 1.0
_MAX_REPORT_BYTES = 128 << 20
log = logging.getLogger(__name__)


@dataclass
class _Known:
    """The last parse of a file."""

    #: The digests of the files that it read, from before it began.
    inputs: dict[str, bytes | None]
    at: float
    errors: list[str]


@dataclass(eq=False)
class _Source:
    watch: BundleWatch
    reviewed: Snapshot | str | None = None
    known: dict[str, _Known] = field(default_factory=dict)


@dataclass
class _Parse:
    source: _Source
    file: str
    snapshot: Snapshot
    began: float
    outcome: Outcome | None = None


class Processor:
    def __init__(self, installation: Installation) -> None:
        settings, check_team = installation.settings, installation.executors.check_team
        self._timeout, self._at_once = settings.get(options.PARSE_TIMEOUT), settings.get(options.PARSING_PROCESSES)
        self.bundles = load_bundles(settings)
        by_default = not settings.is_set(options.BUNDLES)
        self._sources = [
            _Source(BundleWatch(bundle, partial(check_team, bundle.team), by_default))
            for bundle in self.bundles.values()
        ]
        self._store = DagStore(installation)
        self.presence = Presence(installation.database, PROCESSOR)
        self._reports = Path(tempfile.mkdtemp(dir=settings.state_dir("parsing")))
        self._waker = Waker()
        self._executor = LocalExecutor(settings)
        self._executor.on_news = self._waker.wake
        self._waiting: dict[tuple[_Source, str], None] = {}
        self._parsing: dict[str, _Parse] = {}
        self._ids = itertools.count()
        self._next_review = self._next_cleaning = 0.0
        for source in self._sources:
            source.watch.start(self._waker.wake)

    def turn(self) -> None:
        self._waker.wait(0.1 if self._waiting else 1)
        now = time.monotonic()
        if now >= self._next_cleaning:
            self._store.clean_up(list(self.bundles))
            self._next_cleaning = now + _PARSE_AGAIN
        for outcome in self._executor.outcomes().ended:
            self._parsing[outcome.attempt].outcome = outcome
        for key, parse in list(self._parsing.items()):
            if parse.outcome:
                self._finish(key, parse, parse.outcome)
        for source in self._sources:
            if source.watch.latest is not source.reviewed or now >= self._next_review:
                self._review(source)
        if now >= self._next_review:
            self._next_review = now + _REVIEW_INTERVAL
        self._start_some()

    def close(self) -> None:
        self._executor.shutdown()
        shutil.rmtree(self._reports, ignore_errors=True)

    def _review(self, source: _Source) -> None:
        """Find the files that need parsing."""
        bundle, snapshot = source.watch.bundle, source.watch.latest
        if isinstance(snapshot, str) and snapshot != source.reviewed:
            _log(self._store.note_bundle(bundle, snapshot))
        elif isinstance(snapshot, Snapshot):
            removed = source.known.keys() - snapshot.candidates
            source.known = {file: known for file, known in source.known.items() if file not in removed}
            old = time.monotonic() - _PARSE_AGAIN
            unchanged = {
                file
                for file, known in source.known.items()
                if not known.errors and known.at > old and _is_current(known, snapshot)
            }
            if snapshot is not source.reviewed:
                self._store.settle_bundle(bundle, snapshot.version, snapshot.candidates, unchanged)
            busy = {parse.file for parse in self._parsing.values() if parse.source is source}
            # Files with errors go last: they may be slow, and an edit should show soon.
            for file in sorted(
                snapshot.candidates - unchanged - busy, key=lambda file: (self._failed(source, file), file)
            ):
                self._waiting[source, file] = None
            if removed:
                self._retry_claims()
        source.reviewed = snapshot

    def _failed(self, source: _Source, file: str) -> bool:
        return file in source.known and bool(source.known[file].errors)

    def _retry_claims(self) -> None:
        """An id that was taken may be free now."""
        for source in self._sources:
            for file, known in source.known.items():
                if any(TAKEN in error for error in known.errors):
                    self._waiting[source, file] = None

    def _start_some(self) -> None:
        now = time.monotonic()
        room = self._at_once - sum(now < parse.began + _SLOW for parse in self._parsing.values())
        busy = {(parse.source, parse.file) for parse in self._parsing.values()}
        for source, file in list(itertools.islice((each for each in self._waiting if each not in busy), max(0, room))):
            del self._waiting[source, file]
            if isinstance(snapshot := source.reviewed, Snapshot) and file in snapshot.candidates:
                key = f"parse-{self._reports.name}-{next(self._ids)}"
                self._parsing[key] = _Parse(source, file, snapshot, now)
                arguments = [snapshot.root, file, str(self._reports / key)]
                self._executor.submit(
                    [Attempt(key, Task(call="shunter.sdk.parsing:parse", args=arguments, timeout=self._timeout))]
                )

    def _finish(self, key: str, parse: _Parse, outcome: Outcome) -> None:
        source, file, snapshot = parse.source, parse.file, parse.snapshot
        latest = source.reviewed if isinstance(source.reviewed, Snapshot) else snapshot
        if file in latest.candidates:
            parsed = _read_report(self._reports / key, outcome, f"{snapshot.root}/{file}")
            try:
                errors = self._store.store(source.watch.bundle, snapshot.version, file, parsed)
            except IntegrityError:
                return  # Another processor has just added the same Dag. The next turn finds its row.
            before = source.known.get(file)
            inputs = {name: snapshot.digests.get(name) for name in (file, *parsed.inputs) if "__pycache__" not in name}
            known = source.known[file] = _Known(inputs, parse.began, [error.message for error in errors])
            if None in inputs.values():
                source.watch.inputs |= inputs.keys()
            if latest is not snapshot and (
                errors or latest.version != snapshot.version or not _is_current(known, latest)
            ):
                self._waiting[source, file] = None
            if not errors:
                log.info("parsed %s/%s: %d Dag(s)", source.watch.bundle.name, file, len(parsed.dags))
                if before:
                    self._retry_claims()
            elif not before or before.errors != known.errors:
                _log(errors)
        del self._parsing[key]
        for path in (key, f"{key}.stack"):
            (self._reports / path).unlink(missing_ok=True)


def _is_current(known: _Known, snapshot: Snapshot) -> bool:
    return all(snapshot.digests.get(name) == digest for name, digest in known.inputs.items())


def _log(errors: list[DagError]) -> None:
    for error in errors:
        log.error("%s", error)


def _read_report(report: Path, outcome: Outcome, path: str) -> Parsed:
    try:
        if report.stat().st_size > _MAX_REPORT_BYTES:
            return Parsed(error=f"its Dags take more than {_MAX_REPORT_BYTES >> 20} MiB as JSON. Split it.")
        return msgspec.json.decode(report.read_bytes(), type=Parsed)
    except FileNotFoundError, msgspec.DecodeError:
        pass
    stack = report.with_name(f"{report.name}.stack")
    # The stack has its most recent call first, and escapes what is not ASCII.
    escaped = re.escape(path.encode("ascii", "backslashreplace").decode())
    place = re.search(rf'File "{escaped}", line (\d+)', stack.read_text(errors="replace") if stack.exists() else "")
    if outcome.cause == "timeout":
        error = f"parsing it {outcome.reason}. Move slow work into a task, or raise {options.PARSE_TIMEOUT}."
    else:
        error = (
            f"the process that parsed it ended early: {'exit code 0' if outcome.state == 'success' else outcome.reason}"
        )
    return Parsed(error=error, line=int(place[1]) if place else None)
