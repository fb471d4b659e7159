"""Cancel tasks. The request is stored first, so it holds whatever happens to this process, the owner or the workers."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

import sqlalchemy as sql

from shunter.broker_config.options import core
from shunter.executor import Executor, Report
from shunter.executor.line import Entry
from shunter.executor.routing import Executors
from shunter.scheduler import states
from shunter.scheduler.installation import Installation
from shunter.scheduler.live import Finished, Run
from shunter.scheduler.loop import Loop
from shunter.scheduler.operations import backlog
from shunter.scheduler.ownership import Owned, take_over
from shunter.scheduler.runs import request_cancel
from shunter.scheduler.states import Cancel
from shunter.scheduler.tables import tasks
from shunter.scheduler.teams import list_teams
from shunter.sdk import Attempt, Outcome

#: On top of the tasks' `kill_grace`. It outlasts the lease of an owner that has just died on another host.
PATIENCE = 20.0
_POLL = 0.1


@dataclass
class Cancelled:
    run: int
    #: The tasks that were unfinished, and those of them that still were when the wait ended.
    requested: int
    unfinished: int = 0
    #: What came up meanwhile, such as a broker that is away.
    notices: list[str] = field(default_factory=list)


def cancel(installation: Installation, run: int, names: Sequence[str] = (), patience: float | None = None) -> Cancelled:
    """All of a run's tasks by default. Waits until they have ended, or until none has for `patience` seconds."""
    database = installation.database
    row = backlog.read_run(database, run)
    seqs = [backlog.read_task(database, run, name).seq for name in names] or None
    with database.write() as connection:
        result = Cancelled(run, request_cancel(connection, run, Cancel.REQUESTED, seqs))
    if patience is None:
        patience = PATIENCE + installation.settings.for_team(row.team).get(core.KILL_GRACE)
    if result.requested or not names:
        chosen = tasks.c.seq.in_(seqs) if seqs else tasks.c.cancel == Cancel.REQUESTED.value
        unfinished = tasks.c.state.in_(states.UNFINISHED) & chosen
        result.unfinished = see_through(installation, run, unfinished, patience, result.notices.append)
    return result


def see_through(
    installation: Installation,
    run: int,
    awaited: sql.ColumnElement[bool],
    patience: float,
    notice: Callable[[str], None],
) -> int:
    """Wait until none of the run's tasks is `awaited`, and return how many still are.

    While the run has no owner, this process stands in: it records outcomes and carries out cancels, and sends nothing.
    """
    database, stand_in = installation.database, None
    count = sql.select(sql.func.count()).where(tasks.c.run_id == run, awaited)
    fewest, deadline = None, 0.0
    with ExitStack() as stack:
        while True:
            row = backlog.read_run(database, run)
            if stand_in is None and row.state in (states.QUEUED, states.RUNNING) and not backlog.owner_of(row):
                with suppress(Owned):
                    stand_in = stack.enter_context(closing(_stand_in(installation, run, notice)))
            began = time.monotonic()
            with database.read() as connection:
                left = connection.scalar(count) or 0
            if fewest is None or left < fewest:
                fewest, deadline = left, began + patience
            if not left or began > deadline:
                return left
            # Counting a large run takes a while, and must not crowd out the work that it waits for.
            until = time.monotonic() + max(_POLL, 4 * (time.monotonic() - began))
            while (pause := until - time.monotonic()) > 0:
                stand_in.turn(pause) if stand_in else time.sleep(pause)


def _stand_in(installation: Installation, run: int, notice: Callable[[str], None]) -> Loop:
    executors = _WithoutLocal(installation)
    lease = take_over(installation.database, run)
    loop = Loop(installation.settings, installation.database, executors, _Listener(notice), sends=False)
    loop.on_move = installation.tell_listeners
    try:
        loop.drive(lease)
        loop.turn(0)
    except BaseException:
        loop.close()
        raise
    return loop


class _Listener:
    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice

    def notice(self, text: str) -> None:
        self._notice(text)

    def tasks_finished(self, finished: list[Finished]) -> None:
        pass

    def run_ended(self, run: Run) -> None:
        pass


class _Gone(Executor):
    """The LocalExecutor of an owner that died. Its attempts died with it, and a real one would start them again."""

    def submit(self, attempts: Sequence[Attempt]) -> None:
        raise NotImplementedError("a stand-in sends nothing")

    def adopt(self, attempts: Sequence[Attempt], started: Mapping[str, int]) -> None:
        pass

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        self.report(Report(ended=[Outcome(attempt.id, "cancelled", "cancelled", "cancelled") for attempt in attempts]))

    def shutdown(self) -> None:
        pass


class _WithoutLocal(Executors):
    def __init__(self, installation: Installation) -> None:
        super().__init__(installation.settings, lambda: list_teams(installation.database))
        self._gone = _Gone(installation.settings)
        self._gone.on_news = lambda: self.on_news()

    def instance(self, entry: Entry) -> Executor:
        return self._gone if entry.executor == "LocalExecutor" else super().instance(entry)

    def started(self) -> list[Executor]:
        return [*super().started(), self._gone]
