"""Store what the Dag processor finds: each file's Dags, with their source, and its errors."""

import hashlib
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

import msgspec
import sqlalchemy as sql

from shunter.broker_config.options.dags import PAUSED_AT_CREATION
from shunter.bundles import Bundle
from shunter.scheduler.dags.catalog import ACTIVE, BROKEN, REMOVED, DagError, lock_dag
from shunter.scheduler.dags.plan import DagPlan
from shunter.scheduler.database import in_batches, storable
from shunter.scheduler.installation import Installation
from shunter.scheduler.loading import encode_task
from shunter.scheduler.tables import dag_errors, dag_versions, dags, runs
from shunter.sdk.errors import ShunterError

TAKEN = "is taken by"


@dataclass
class Parsed:
    """What came of parsing a file."""

    source: str = ""
    #: A DagPlan each, unless the file has played tricks.
    dags: list[msgspec.Raw] = field(default_factory=list)
    error: str | None = None
    line: int | None = None
    #: The bundle's files that it read.
    inputs: list[str] = field(default_factory=list)


class DagStore:
    def __init__(self, installation: Installation) -> None:
        self._database, self._executors = installation.database, installation.executors
        self._paused = installation.settings.get(PAUSED_AT_CREATION)

    def store(self, bundle: Bundle, version: str | None, file: str, parsed: Parsed) -> list[DagError]:
        """A Dag that the file no longer gives is removed; or, if the file has errors, kept as broken."""
        problems = [(parsed.line, parsed.error)] if parsed.error else []
        plans: dict[str, DagPlan] = {}
        for raw in parsed.dags:
            try:
                plan = msgspec.json.decode(raw, type=DagPlan)
                if plan.dag_id in plans:
                    raise ShunterError(f"line {plans[plan.dag_id].line} has made it already. Give each its own dag_id.")
                self._resolve(plan, bundle.team)
                plans[plan.dag_id] = plan
            except (ShunterError, msgspec.DecodeError) as error:
                named = msgspec.json.decode(raw)
                problems.append((named["line"], f"the Dag {named['dag_id']!r}: {error}"))
        here = (dags.c.bundle == bundle.name) & (dags.c.file == file) & (dags.c.state != REMOVED)
        with self._database.write() as connection:
            gone = set(connection.scalars(sql.select(dags.c.dag_id).where(here)))
            for plan in plans.values():
                if rival := self._store_dag(connection, bundle, version, file, plan, parsed.source):
                    problems.append((plan.line, f"the Dag id {plan.dag_id!r} {TAKEN} {rival}. Rename one."))
                gone.discard(plan.dag_id)
            for batch in in_batches(gone):
                connection.execute(
                    dags.update().where(here, dags.c.dag_id.in_(batch)).values(state=BROKEN if problems else REMOVED)
                )
            return _replace_errors(connection, bundle, file, problems)

    def _resolve(self, plan: DagPlan, team: str | None) -> None:
        """Task, Dag, bundle, team: each task gets the executor and queue that follow from those."""
        plan.timetable.check()
        for task in plan.tasks:
            try:
                to = self._executors.destination(team, task.executor, task.queue)
                task.executor, task.queue = to.entry.label, to.queue
                encode_task(replace(task, after=[]))
            except ShunterError as error:
                raise ShunterError(f"task {task.id!r}: {error}") from None
        try:
            TopologicalSorter({task.id: task.after for task in plan.tasks}).prepare()
        except CycleError as error:
            path = " >> ".join(error.args[1][:8])
            raise ShunterError(f"these tasks wait for each other in a cycle: {path}. Remove one link.") from None

    def _store_dag(
        self, connection: sql.Connection, bundle: Bundle, version: str | None, file: str, plan: DagPlan, source: str
    ) -> str | None:
        """Returns who has the id, if another file does."""
        old = lock_dag(connection, plan.dag_id)
        if old and old.state != REMOVED and (old.bundle, old.file) != (bundle.name, file):
            # One team is not told the names of another's files.
            return f"{old.bundle}/{old.file}" if old.team in (bundle.team, None) else f"the bundle {old.bundle}"
        encoded, text, now = msgspec.json.encode(plan), source.encode(), time.time()
        digest = hashlib.sha256(encoded + text).hexdigest()
        if not connection.scalar(sql.select(dag_versions.c.digest).where(dag_versions.c.digest == digest)):
            connection.execute(dag_versions.insert().values(digest=digest, plan=encoded, source=text))
        row = {
            "bundle": bundle.name,
            "bundle_version": version,
            "team": bundle.team,
            "file": file,
            "state": ACTIVE,
            "version": digest,
            "description": plan.description and storable(plan.description),
            "task_count": len(plan.tasks),
            "max_active_runs": plan.max_active_runs,
            "timetable": msgspec.json.encode(plan.timetable).decode(),
            "parsed_at": now,
        }
        if not old or old.state == REMOVED or old.timetable != row["timetable"]:
            row["next_run"] = plan.timetable.first(now, old.last_scheduled if old else None)
        if old:
            connection.execute(dags.update().where(dags.c.dag_id == plan.dag_id).values(row))
        else:
            connection.execute(dags.insert().values(**row, dag_id=plan.dag_id, paused=int(self._paused)))
        return None

    def note_bundle(self, bundle: Bundle, problem: str) -> list[DagError]:
        """Its Dags stay as they were last seen."""
        with self._database.write() as connection:
            return _replace_errors(connection, bundle, "", [(None, problem)])

    def settle_bundle(
        self, bundle: Bundle, version: str | None, files: Collection[str], unchanged: Collection[str]
    ) -> None:
        """Remove what came from files that are gone, and move those that have not changed on to this version."""
        with self._database.write() as connection:
            for table, key in ((dags, dags.c.dag_id), (dag_errors, dag_errors.c.id)):
                rows = connection.execute(sql.select(key, table.c.file).where(table.c.bundle == bundle.name)).all()
                for gone in in_batches(row[0] for row in rows if row.file not in files):
                    change = dags.update().values(state=REMOVED) if table is dags else table.delete()
                    connection.execute(change.where(key.in_(gone), table.c.bundle == bundle.name))
            behind = dags.update().where(dags.c.bundle == bundle.name, dags.c.bundle_version != version)
            for batch in in_batches(unchanged if version else ()):
                connection.execute(behind.where(dags.c.file.in_(batch)).values(bundle_version=version))

    def clean_up(self, bundles: Collection[str]) -> None:
        """Remove what came from other bundles than these, and the versions that nothing refers to."""
        with self._database.write() as connection:
            connection.execute(dags.update().where(dags.c.bundle.not_in(bundles)).values(state=REMOVED))
            connection.execute(dag_errors.delete().where(dag_errors.c.bundle.not_in(bundles)))
            used = sql.union(
                sql.select(dags.c.version), sql.select(runs.c.dag_version).where(runs.c.dag_version.is_not(None))
            )
            connection.execute(dag_versions.delete().where(dag_versions.c.digest.not_in(used)))


def _replace_errors(
    connection: sql.Connection, bundle: Bundle, file: str, problems: list[tuple[int | None, str]]
) -> list[DagError]:
    connection.execute(dag_errors.delete().where(dag_errors.c.bundle == bundle.name, dag_errors.c.file == file))
    errors = [DagError(bundle.name, bundle.team, file, line, storable(text), time.time()) for line, text in problems]
    if errors:
        connection.execute(dag_errors.insert(), [asdict(error) for error in errors])
    return errors
