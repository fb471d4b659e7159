"""Airflow's BaseExecutor, answered by Shunter's CeleryExecutor. Nothing here waits for a broker or a result backend."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from airflow.configuration import conf
from airflow.executors.workloads import ExecuteCallback, ExecuteTask

from shunter.airflow.compat import VersionedExecutor
from shunter.airflow.conf import read_scope
from shunter.airflow.doubts import Doubt, Ledger, Sign, Verdict, judge, open_ledger
from shunter.airflow.kind import WorkloadKind, attempt_of
from shunter.airflow.records import POLL, Records
from shunter.broker_config.messages import Declined
from shunter.broker_config.options import celery, core
from shunter.broker_config.results import Stored
from shunter.executor.celery import CeleryExecutor as Engine
from shunter.sdk import Attempt, Outcome, ShunterError
from shunter.sdk.task import MAX_PRIORITY, check_queue

#: Marks the ids that the scheduler did not assign, and must be told of.
_OWN_ID = "shunter-"
#: How often the database is asked about tasks that no worker of ours has started.
_REVIEW_INTERVAL = 10.0
#: A task that never started is safe to send again, whatever max_redeliveries says.
_MIN_RESENDS = 3
#: For one that the broker does not have. It has either lost its data, or refuses the queue for good.
_MAX_REPUBLISHES = 10


@dataclass(slots=True, eq=False)
class Flight:
    """A workload that Airflow counts as running."""

    key: Any
    attempt: Attempt
    queue: str
    #: None for a callback or a connection test.
    ti_id: UUID | None
    sent_at: float = field(default_factory=time.monotonic)
    on_stock_worker: bool = False
    told_unserved: bool = False


class CeleryExecutor(VersionedExecutor):
    supports_multi_team = True
    pre_assigns_external_executor_id = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # The API server builds executors too, to read logs, so everything else waits for `start`.
        super().__init__(*arguments, **options)
        self._engine: Engine | None = None
        self._problem = "the executor has not been started."
        self._by_key: dict[Any, Flight] = {}
        self._by_id: dict[str, Flight] = {}
        #: Those that no worker of ours has started, and those that only Airflow's database can still speak for.
        self._unstarted: set[Flight] = set()
        self._doubts: dict[Flight, Doubt] = {}
        #: Tasks' workloads that have ended well, until Airflow has been told.
        self._succeeded: set[Flight] = set()
        self._resent: Counter[Any] = Counter()
        self._default_queue, self._max_resends = "", 0
        # Among several executors, the scheduler leaves some tasks the id of an earlier attempt.
        self._ids_are_fresh = not {",", ";"} & set(conf.get("core", "executor"))
        self._next_poll = self._next_review = 0.0

    def start(self) -> None:
        try:
            scope = read_scope(self.team_name)
            settings = scope.settings()
            self._default_queue = settings.get(core.DEFAULT_QUEUE)
            self._max_resends = max(_MIN_RESENDS, settings.get(celery.MAX_REDELIVERIES))
            self._records = Records(settings)
            self._engine = Engine(settings, WorkloadKind())
            for remark in scope.remarks:
                self.log.warning("%s", remark)
            self._engine.slots(self._default_queue)  # Opens its route, which a scope without a broker cannot.
        except ShunterError as error:
            # One team's mistake must not stop the scheduler of all. Its workloads fail with this reason.
            self._problem = str(error)
            self.log.error("%s", error)

    def _process_workloads(self, workload_items: Sequence[Any]) -> None:
        unsent, flights = self.unsent(), []
        for workload in workload_items:
            flight = self._flight_of(workload)
            for waiting in unsent:
                waiting.pop(flight.key, None)
            self._follow(flight)
            flights.append(flight)
            if flight.ti_id and flight.attempt.id.startswith(_OWN_ID):
                self.change_state(flight.key, "queued", flight.attempt.id, remove_running=False)
        for flight, problem in self._hand_over(flights, adopt=False):
            self._fail(flight, problem)

    def _flight_of(self, workload: Any) -> Flight:
        ti_id, attempt_id, priority = None, None, MAX_PRIORITY
        if isinstance(workload, ExecuteTask):
            ti = workload.ti
            ti_id, attempt_id, priority, queue = ti.id, ti.external_executor_id, ti.priority_weight, ti.queue
        else:
            queue = workload.callback.data.get("queue") if isinstance(workload, ExecuteCallback) else workload.queue
        if not (attempt_id and self._ids_are_fresh):
            attempt_id = f"{_OWN_ID}{uuid4()}"
        queue = queue or self._default_queue
        attempt = attempt_of(attempt_id, workload.model_dump_json(), queue, priority)
        return Flight(self.workload_key(workload), attempt, queue, ti_id)

    def _hand_over(self, flights: list[Flight], adopt: bool) -> list[tuple[Flight, str]]:
        """Returns those that have no way to a broker, each with the reason."""
        by_queue, refused = defaultdict(list), []
        for flight in flights:
            by_queue[flight.queue].append(flight)
        for queue, some in by_queue.items():
            try:
                if self._engine is None:
                    raise ShunterError(self._problem)
                check_queue(queue)
                attempts = [flight.attempt for flight in some]
                self._engine.adopt(attempts, {}) if adopt else self._engine.submit(attempts)
                self._unstarted.update(some)
            except ShunterError as error:
                refused += [(flight, str(error)) for flight in some]
        return refused

    def _follow(self, flight: Flight) -> None:
        # A deferred task can be queued again before its first attempt has been heard from. That one ends unheeded.
        if earlier := self._by_key.get(flight.key):
            self._let_go(earlier)
        self._by_key[flight.key] = self._by_id[flight.attempt.id] = flight
        self.running.add(flight.key)

    def _drop(self, flight: Flight) -> None:
        del self._by_key[flight.key], self._by_id[flight.attempt.id]
        self._unstarted.discard(flight)
        self._succeeded.discard(flight)
        self._doubts.pop(flight, None)
        self.running.discard(flight.key)

    def _let_go(self, flight: Flight) -> None:
        self._dismiss(flight)
        self._drop(flight)
        del self._resent[flight.key]

    def _dismiss(self, flight: Flight) -> None:
        """The broker will never hear of the end of one that a stock worker took."""
        if self._engine and flight in self._unstarted:
            self._unstarted.remove(flight)
            self._engine.dismiss([flight.attempt])

    def _fail(self, flight: Flight, reason: str) -> None:
        self._let_go(flight)
        self.log.error("%s failed: %s", flight.key, reason)
        self.fail(flight.key, reason)

    def _succeed(self, flight: Flight) -> None:
        if flight.ti_id:
            self._succeeded.add(flight)
        else:
            self._let_go(flight)
            self.success(flight.key)

    def _tell_of_successes(self) -> None:
        """A sensor may be due for its next poke by now. Airflow would fail it on hearing that the last one is over."""
        with open_ledger() as ledger:
            rows = ledger.read([flight.ti_id for flight in self._succeeded if flight.ti_id])
        for flight in list(self._succeeded):
            self._let_go(flight)
            if (row := rows.get(str(flight.ti_id))) is None or row.state not in ("up_for_reschedule", "scheduled"):
                self.success(flight.key)

    def sync(self) -> None:
        try:
            if self._engine:
                self._hear_workers(self._engine)
                self._hear_stock_workers()
            if self._succeeded:
                self._tell_of_successes()
            if (now := time.monotonic()) >= self._next_poll:
                self._next_poll = now + POLL / 2
                if self._unstarted:
                    self._records.look_for({flight.attempt.id: flight.queue for flight in self._unstarted})
                self._review(now)
        except Exception:
            self.log.exception("Could not learn the state of workloads. The next heartbeat tries again.")

    def _hear_workers(self, engine: Engine) -> None:
        try:
            report = engine.outcomes()
        except Exception:
            self.log.exception("The thread that serves a broker has failed. A new one takes over its workloads.")
            self._engine = Engine(engine.settings, WorkloadKind())
            self._hand_over([flight for flight in self._by_id.values() if flight not in self._doubts], adopt=True)
            engine.shutdown()
            return
        for notice in report.notices:
            self.log.warning("%s", notice.replace("shunter worker ", "shunter worker --airflow "))
        for start in report.started:
            if flight := self._by_id.get(start.attempt):
                self._unstarted.discard(flight)
        for outcome in report.ended:
            if flight := self._by_id.get(outcome.attempt):
                self._unstarted.discard(flight)
                self._ended(flight, outcome)
        report.acknowledge()

    def _ended(self, flight: Flight, outcome: Outcome) -> None:
        unknown = outcome.cause == "not_started" and outcome.worker is None
        declined = outcome.error is not None and outcome.error.name == Declined.__name__
        if outcome.state == "success":
            self._succeed(flight)
        elif flight.ti_id and outcome.state == "failed":
            sign = Sign.UNKNOWN if unknown else Sign.REFUSED if declined else Sign.DIED
            self._doubts[flight] = Doubt(sign, outcome.reason.removesuffix(", and it is not sent again"))
        elif unknown and flight.on_stock_worker:
            self._unstarted.add(flight)  # Its record will tell.
        elif unknown and self._resent[flight.key] < _MAX_REPUBLISHES and not self._hand_over([flight], adopt=False):
            self._resent[flight.key] += 1
            self.log.warning("%s is sent again: %s", flight.key, outcome.reason)
        elif declined:
            self._let_go(flight)
        else:
            self._fail(flight, outcome.reason)

    def _hear_stock_workers(self) -> None:
        for attempt, record in self._records.found():
            if (flight := self._by_id.get(attempt)) is None or flight not in self._unstarted:
                continue
            if record.status == "SUCCESS":
                self._succeed(flight)
            elif record.status not in ("FAILURE", "REVOKED"):
                flight.on_stock_worker = True
            elif flight.ti_id:
                self._dismiss(flight)
                self._doubts[flight] = Doubt(Sign.REFUSED, _reason(record))
            else:
                self._fail(flight, _reason(record))

    def _review(self, now: float) -> None:
        flights = list(self._doubts)
        if now >= self._next_review:
            # A stock worker may write its records somewhere else, and a task may be marked done while it waits.
            self._next_review = now + _REVIEW_INTERVAL
            flights += [each for each in self._unstarted if each.ti_id and now > each.sent_at + _REVIEW_INTERVAL]
            self._give_up_on_stuck_callbacks(now)
        if not flights:
            return
        with open_ledger() as ledger:
            rows = ledger.read([flight.ti_id for flight in flights if flight.ti_id])
            for flight in flights:
                if not any(flight.key in waiting for waiting in self.unsent()):
                    self._obey(flight, rows.get(str(flight.ti_id)), ledger)

    def _give_up_on_stuck_callbacks(self, now: float) -> None:
        """Airflow does this only for tasks."""
        limit = conf.getfloat("scheduler", "task_queued_timeout")
        for flight in list(self._unstarted):
            if not (flight.ti_id or flight.on_stock_worker) and now > flight.sent_at + limit:
                self.log.error("%s failed: no worker started it within %g s", flight.key, limit)
                self.fail(flight.key, f"no worker started it within {limit:g} s")

    def _obey(self, flight: Flight, row: Any, ledger: Ledger) -> None:
        doubt = self._doubts.get(flight)
        verdict = judge(row, doubt, self.job_id)
        if verdict is Verdict.OVER:
            self._let_go(flight)
        elif verdict is Verdict.TAKEN_OVER:
            self._drop(flight)
        elif doubt is None:
            if row.state == "queued":
                self._tell_if_unserved(flight)
        elif verdict is Verdict.DEAD:
            self._fail(flight, doubt.reason)
        elif verdict is Verdict.NEVER_STARTED:
            self._send_again(flight, doubt, ledger)

    def _send_again(self, flight: Flight, doubt: Doubt, ledger: Ledger) -> None:
        assert flight.ti_id is not None
        resent = self._resent[flight.key]
        if resent >= (_MAX_REPUBLISHES if doubt.sign is Sign.UNKNOWN else self._max_resends):
            self._fail(flight, f"it was sent {resent + 1} time(s) and never started: {doubt.reason}")
        elif ledger.schedule_again(flight.ti_id):
            self._resent[flight.key] += 1
            self._note(flight, "sent again", f"It had not started: {doubt.reason}")
            self._drop(flight)

    def _tell_if_unserved(self, flight: Flight) -> None:
        if self._engine and not flight.told_unserved and not self._engine.slots(flight.queue):
            flight.told_unserved = True
            self._note(flight, "no worker", f"No Shunter worker takes tasks from the queue {flight.queue!r}.")

    def _note(self, flight: Flight, event: str, text: str) -> None:
        """In the scheduler's log, and in the task's audit log."""
        self.log.warning("%s: %s. %s", flight.key, event, text)
        self.log_task_event(event=event, extra=text, ti_key=flight.key)

    def try_adopt_task_instances(self, tis: Sequence[Any]) -> Sequence[Any]:
        """Refuses none: Airflow would start a refused task again, even while it runs."""
        known = []
        for ti in tis:
            attempt = attempt_of(ti.external_executor_id or f"{_OWN_ID}{uuid4()}", "", ti.queue or self._default_queue)
            self._follow(flight := Flight(self.task_key(ti), attempt, str(attempt.task.queue), ti.id))
            if ti.external_executor_id:
                known.append(flight)
            else:
                self._doubts[flight] = Doubt(Sign.REFUSED, "its scheduler stopped, and left no id to find it by")
        for flight, problem in self._hand_over(known, adopt=True):
            self._doubts[flight] = Doubt(Sign.UNKNOWN, problem)
        self.log.info("Adopted %d task(s)", len(tis))
        return []

    def revoke_task(self, *, ti: Any) -> None:
        key = self.task_key(ti)
        for waiting in self.unsent():
            waiting.pop(key, None)
        self._cancel(key)

    def change_state(self, key: Any, state: Any, info: Any = None, remove_running: bool = True) -> None:
        if remove_running:
            self._cancel(key)  # The scheduler calls this itself when it gives up on a task.
        super().change_state(key, state, info, remove_running)

    def fail_connection_test(self, key: Any) -> None:
        self._cancel(key)
        super().fail_connection_test(key)

    def _cancel(self, key: Any) -> None:
        if flight := self._by_key.get(key):
            if self._engine and flight not in self._doubts:
                self._engine.cancel([flight.attempt])
            self._drop(flight)

    def end(self) -> None:
        """Workloads run on, for the next scheduler to adopt."""
        self.sync()
        self.terminate()

    def terminate(self) -> None:
        if self._engine:
            self._records.close()
            self._engine.shutdown()
            self._engine = None


def _reason(record: Stored) -> str:
    said = record.result if isinstance(record.result, dict) else {}
    message = said.get("exc_message")
    words = message if isinstance(message, list) else [message]
    return ": ".join(str(each) for each in (said.get("exc_type") or record.status, *words) if each)[:500]
