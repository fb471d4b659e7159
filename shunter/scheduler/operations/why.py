"""Why a task is where it is, in a sentence with the remedy."""

import time
from collections import Counter
from dataclasses import dataclass, field

import sqlalchemy as sql

from shunter.broker_config import operate
from shunter.broker_config.broker import Broker
from shunter.broker_config.link import decode_outcome
from shunter.broker_config.survey import Survey, look_up
from shunter.scheduler import states
from shunter.scheduler.dags.components import SCHEDULER, live_components
from shunter.scheduler.dags.waits import explain_wait
from shunter.scheduler.database import Database, Record
from shunter.scheduler.installation import Installation
from shunter.scheduler.operations import backlog
from shunter.scheduler.operations.backlog import Group
from shunter.scheduler.operations.fleet import broker_of, describe_silence, obstacle, view_fleet
from shunter.scheduler.operations.wording import command, counted, span
from shunter.scheduler.tables import attempts, edges, tasks
from shunter.sdk.errors import ShunterError, quote

_EXAMPLES = 5
_MAX_GROUPS = 50
#: In a run's answer, each of the first few tasks in these states has a sentence. Otherwise one stands for its group.
_EACH_ITS_OWN = (states.FAILED, states.RUNNING, states.RETRY, states.DEFERRED, states.AWAITING_INPUT)
_LAST = (states.WAITING, states.CANCELLED, states.UPSTREAM_FAILED)


@dataclass
class TaskReason:
    task: str
    state: str
    sentence: str
    #: How each attempt ended, oldest first.
    attempts: list[str] = field(default_factory=list)
    #: How many more of the run's tasks are in the same state on the same queue, and are not listed.
    others: int = 0


@dataclass
class Explanation:
    run: int
    state: str
    #: Of the run as a whole.
    sentence: str
    tasks: list[TaskReason]


def why(installation: Installation, run: int, task: str | None = None) -> Explanation:
    """Of one task, or of a few that stand for all those of the run that have not succeeded."""
    database = installation.database
    row = backlog.read_run(database, run)
    if task is None:
        with database.read() as connection:
            groups = backlog.count_groups(connection, run)
            chosen = [] if row.state == states.QUEUED else _examples(connection, groups)
    else:
        groups, chosen = [], [(backlog.read_task(database, run, task), 0)]
    explainer = _Explainer(installation, row, [each for each, _ in chosen])
    reasons = [explainer.explain(each, others) for each, others in chosen]
    return Explanation(run, row.state, _describe_run(database, row, groups), reasons)


def _examples(connection: sql.Connection, groups: list[Group]) -> list[tuple[Record, int]]:
    # Those that a run has sent are ahead of those that it has not, and say the same.
    sent = {(group.executor, group.queue) for group in groups if group.state == states.QUEUED}
    unsent = Counter({(group.executor, group.queue): group.count for group in groups if group.state == states.READY})
    chosen: list[tuple[Record, int]] = []
    for group in sorted(groups, key=lambda group: group.state in _LAST):
        lane = group.executor, group.queue
        if group.state == states.SUCCESS or (group.state == states.READY and lane in sent) or len(chosen) > _MAX_GROUPS:
            continue
        in_line = tasks.select().where(group.rows).order_by(tasks.c.urgency, tasks.c.seq)
        rows = connection.execute(in_line.limit(_EXAMPLES if group.state in _EACH_ITS_OWN else 1)).all()
        others = max(0, group.count - len(rows)) + (unsent[lane] if group.state == states.QUEUED else 0)
        chosen += [(row, others if row is rows[-1] else 0) for row in rows]
    return chosen


def _describe_run(database: Database, run: Record, groups: list[Group]) -> str:
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.state] += group.count
    tally = f" ({describe_tally(counts)})" if counts else ""
    if backlog.is_abandoned(run):
        return backlog.describe_abandoned(run)
    if run.state == states.QUEUED:
        return f"run {run.id} {_why_not_begun(database)}"
    if run.state == states.RUNNING:
        return f"run {run.id} is driven by {backlog.owner_of(run)}{tally}."
    if run.state == states.SUCCESS:
        return f"run {run.id} succeeded{tally}."
    ending = "failed" if run.state == states.FAILED else f"was {run.state}"
    again = command(None, "resume", run.id, "--failed")
    return f"run {run.id} {ending}{tally}. To run again what did not succeed: {again}"


def _why_not_begun(database: Database) -> str:
    if live_components(database, SCHEDULER):
        return "waits for earlier runs of its Dag to end. To have more at once, raise the Dag's max_active_runs."
    return "waits, because no scheduler is running. Start one: shunter scheduler"


def describe_tally(counts: dict[str, int]) -> str:
    order = (*states.FINAL, *reversed(states.UNFINISHED))
    return ", ".join(f"{counts[state]:,} {state}" for state in order if counts.get(state))


class _Explainer:
    def __init__(self, installation: Installation, run: Record, rows: list[Record]) -> None:
        self._database, self._run = installation.database, run
        self._abandoned = backlog.is_abandoned(run)
        #: For each executor and queue: its broker, None if it has none, or why that cannot be told.
        self._places: dict[tuple[str, str], Broker | str | None] = {}
        for lane in {(row.executor, row.queue) for row in rows if row.state in (states.READY, *states.SENT)}:
            try:
                self._places[lane] = broker_of(installation.settings, installation.executors, run.team, *lane)
            except ShunterError as error:
                self._places[lane] = f"these settings do not say where it goes: {error}"
        queues = [(place, queue) for (_, queue), place in self._places.items() if isinstance(place, Broker)]
        self._view = view_fleet(installation.settings, (), queues)

    def explain(self, task: Record, others: int) -> TaskReason:
        cancelling = task.cancel > 0 and task.state in states.UNFINISHED
        sentence = f"task {task.name} {'is being cancelled; it ' * cancelling}{self._predicate(task)}"
        return TaskReason(task.name, task.state, sentence, self._attempts(task), others)

    def _predicate(self, task: Record) -> str:
        if self._run.state == states.QUEUED and task.state in states.UNFINISHED:
            return f"belongs to a run that {_why_not_begun(self._database)}"
        if task.state in (states.DEFERRED, states.AWAITING_INPUT):
            return f"is {task.state.replace('_', ' ')}. {explain_wait(self._database, task.run_id, task.seq)}"
        if task.state == states.WAITING:
            return self._waits_for_tasks(task)
        if task.state == states.RETRY:
            due = "once something drives the run" if self._abandoned else f"in {span(task.since - time.time())}"
            return f"did not succeed ({task.reason}), and attempt {task.attempts + 1} is due {due}."
        if task.state in (states.READY, *states.SENT):
            return self._under_way(task)
        where = f" on {task.worker}" if task.worker else ""
        if task.state == states.SUCCESS:
            return f"succeeded{where}."
        if task.state == states.FAILED:
            return f"failed{where}: {task.reason}. For its output: {command(None, 'logs', self._run.id, task.name)}"
        if task.state == states.UPSTREAM_FAILED:
            return f"was not run, because {task.reason}."
        return f"was {task.reason}." if task.reason.startswith(("cancelled", "purged")) else "was cancelled."

    def _waits_for_tasks(self, task: Record) -> str:
        upstream = tasks.join(edges, (edges.c.run_id == tasks.c.run_id) & (edges.c.upstream == tasks.c.seq))
        found = sql.select(tasks.c.name, tasks.c.state).select_from(upstream).where(tasks.c.state != states.SUCCESS)
        found = found.where(edges.c.run_id == task.run_id, edges.c.downstream == task.seq)
        with self._database.read() as connection:
            rows = connection.execute(found.limit(_EXAMPLES)).all()
        if not rows:
            return "is about to become ready."
        names = ", ".join(f"{quote(row.name)} ({row.state})" for row in rows)
        more = f" and {task.waiting_on - len(rows):,} more" if task.waiting_on > len(rows) else ""
        return f"waits for {names}{more}. See: {command(None, 'why', task.run_id, rows[0].name)}"

    def _under_way(self, task: Record) -> str:
        place = self._places[task.executor, task.queue]
        if self._abandoned and (task.state == states.READY or place is None):
            return f"waits, because nothing drives the run. To carry on: {backlog.how_to_drive(self._run)}"
        if place is None:
            return self._without_broker(task)
        if isinstance(place, str) or place in self._view.errors:
            error = place if isinstance(place, str) else self._view.errors[place]
            return f"was {task.state} when last heard of. Now {error}"
        found, trace = self._view.surveys[place], self._trace(place, task)
        if trace and trace.outcome:
            recorded = f"Nothing drives the run; to record that: {backlog.how_to_drive(self._run)}"
            where = f" on {trace.worker}" if trace.worker else ""
            return f"has ended{where} ({trace.outcome.reason}). {recorded if self._abandoned else ''}".rstrip()
        times = "" if not trace or trace.lost < 2 else f" {trace.lost} times"
        if (trace.state if trace else task.state) == states.RUNNING:
            again = f"lost its worker{times} and started again. It " if trace and trace.lost else ""
            return again + self._running(task, trace.worker if trace else task.worker, found)
        again = f"lost its worker{times} ({trace.worker} died or was cut off). It " if trace and trace.lost else ""
        return again + self._queued(task, found, trace)

    def _trace(self, broker: Broker, task: Record) -> operate.Trace | None:
        if task.state not in states.SENT:
            return None
        with look_up(broker) as lookup:
            return lookup.trace(backlog.attempt_id(self._run, task.seq, task.attempts))

    def _without_broker(self, task: Record) -> str:
        if task.state == states.RUNNING:
            return f"has been running on {task.worker} for {span(time.time() - task.since)}."
        remedy = " To run more at once, raise [core] parallelism." * (task.executor == "LocalExecutor")
        return f"waits for a free slot of {task.executor}, behind {counted(self._ahead_in_run(task), 'task')}.{remedy}"

    def _running(self, task: Record, name: str | None, found: Survey) -> str:
        worker = next((each for each in found.workers if each.name == name), None)
        if worker and not worker.alive:
            when = f"in {span(worker.lease_left)}" if worker.lease_left else "once another worker is up"
            return (
                f"was running on {name}, which {describe_silence(worker)}. "
                f"Unless that returns, the task goes back to the queue {when}. Check its host, and start it again."
            )
        if worker is None and found.unknown:
            return (
                f"was running on {name}, which gives no sign of life. Unless that returns, the task goes back to the "
                "queue when its visibility_timeout has passed. Check its host, and start it again."
            )
        known = task.state == states.RUNNING and task.worker == name
        duration = f"has been running on {name} for {span(time.time() - task.since)}" if known else f"runs on {name}"
        return f"{duration}. For its output: {command(None, 'logs', '-f', task.run_id, task.name)}"

    def _queued(self, task: Record, found: Survey, trace: operate.Trace | None) -> str:
        queue = next(each for each in found.queues if each.name == task.queue)
        if cause := obstacle(queue, found):
            return f"cannot start: {cause}"
        if found.full and not trace:
            return f"cannot be sent: Redis at {queue.broker} is at its maxmemory. Raise maxmemory."
        if trace and trace.ahead is not None:
            ahead = f"{trace.ahead:,}"
        elif task.state == states.READY:
            ahead = f"about {queue.waiting + self._ahead_in_run(task, (states.READY,)):,}"
        elif self._abandoned and not found.unknown:
            return f"is not on its queue, and nothing drives the run. To send it: {backlog.how_to_drive(self._run)}"
        else:
            ahead = f"at most {max(0, queue.waiting - 1):,}"
        position = f"waits on the queue {queue.name!r}, with {ahead} ahead of it"
        if any(worker.busy < worker.slots for worker in found.workers if worker.name in queue.workers):
            return f"{position}. A worker has a free slot, so the queue is moving."
        more = command(queue.team, "worker", "-q", queue.name)
        return f"{position}, and all its slots are busy ({queue.slots:,}). To add more: {more}"

    def _ahead_in_run(self, task: Record, among: tuple[str, ...] = (states.QUEUED, states.READY)) -> int:
        """Two ranges of an index for each state."""
        earlier = (tasks.c.urgency < task.urgency, (tasks.c.urgency == task.urgency) & (tasks.c.seq < task.seq))
        groups = [Group(task.run_id, state, task.executor, task.queue, 0) for state in among]
        with self._database.read() as connection:
            counts = (sql.select(sql.func.count()).where(group.rows, part) for group in groups for part in earlier)
            return sum(connection.scalar(count) or 0 for count in counts)

    def _attempts(self, task: Record) -> list[str]:
        ended = sql.select(attempts).where(attempts.c.run_id == task.run_id, attempts.c.seq == task.seq)
        lines = []
        with self._database.read() as connection:
            for row in connection.execute(ended.order_by(attempts.c.number)):
                outcome = decode_outcome(row.outcome)
                where = f" on {outcome.worker}" if outcome.worker else ""
                took = f" after {span(outcome.duration)}" if outcome.duration >= 1 else ""
                ago = span(time.time() - row.ended_at)
                lines.append(f"attempt {row.number} ended {ago} ago{where}{took}: {outcome.reason}")
        return lines
