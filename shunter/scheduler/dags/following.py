"""Follow a run that another process drives, through the database."""

from collections.abc import Iterator

import msgspec
import sqlalchemy as sql

from shunter.scheduler import states
from shunter.scheduler.dags.values import WITH_LAST_ATTEMPT
from shunter.scheduler.database import Database, in_batches
from shunter.scheduler.live import Finished, Run
from shunter.scheduler.ownership import Lease
from shunter.scheduler.tables import attempts, runs, tasks
from shunter.sdk import Outcome
from shunter.sdk.errors import ShunterError

_decode_outcome = msgspec.json.Decoder(Outcome).decode


class Follower:
    def __init__(self, database: Database, run: int) -> None:
        self._database = database
        with database.read() as connection:
            team = connection.scalar(sql.select(runs.c.team).where(runs.c.id == run))
        self.run = Run(Lease(run, 0, "", team, ""))
        self._seen: set[int] = set()

    def news(self) -> Iterator[list[Finished]]:
        """The tasks that have ended since the last call. `run.state` is from before they were read."""
        run, ours = self.run, tasks.c.run_id == self.run.id
        with self._database.read() as connection:
            run.state = connection.scalar(sql.select(runs.c.state).where(runs.c.id == run.id))
            if run.state in (None, states.LOADING):
                raise ShunterError(f"run {run.id} has been deleted.")
            final = ours & tasks.c.state.in_(states.FINAL)
            if connection.scalar(sql.select(sql.func.count()).where(final)) == len(self._seen):
                return
            ended = connection.scalars(sql.select(tasks.c.seq).where(final).order_by(tasks.c.since)).all()
        columns = (column for column in tasks.c if column.name != "spec")
        found = sql.select(*columns, attempts.c.outcome, attempts.c.state.label("ending")).select_from(
            WITH_LAST_ATTEMPT
        )
        for batch in in_batches([seq for seq in ended if seq not in self._seen]):
            with self._database.read() as connection:
                rows = connection.execute(
                    found.where(ours, tasks.c.seq.in_(batch)).order_by(tasks.c.since, tasks.c.seq)
                ).all()
            rows = [row for row in rows if row.state in states.FINAL]
            self._seen.update(row.seq for row in rows)
            run.finished.update(row.state for row in rows)
            run.total = len(self._seen)
            yield [
                Finished(
                    *(run, row.seq, row.name, row.state, row.reason, row.attempts, row.executor, row.queue),
                    outcome=_decode_outcome(row.outcome) if row.ending == row.state else None,
                )
                for row in rows
            ]
