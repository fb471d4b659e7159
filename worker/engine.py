"""A worker's loop: claim for free slots, run, ship output, settle. Every exchange renews its lease."""

import logging
import os
import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable

from shunter.broker_config.broker import Broker
from shunter.broker_config.events import Events
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.messages import decode_message
from shunter.broker_config.source import Answer, Claim, Source, Turn
from shunter.broker_config.waker import Waker
from shunter.sdk.errors import BrokerError, ShunterError
from shunter.worker import system
from shunter.worker.holdings import Held, Unread
from shunter.worker.plan import Plan
from shunter.worker.runner import Job, Runner
from shunter.worker.shipment import Congestion, Shipment

_OUTPUT_BUDGET = 4 << 20
_EVENT_DELAY = 0.05
_BUSY_HEARTBEAT = 0.5  # Cancels are heard this soon.
_RECONNECT_PAUSE = 0.5
logger = logging.getLogger("shunter.worker")


class Engine:
    """Runs in one thread. Other threads, and signal handlers, go through `soon`."""

    def __init__(self, plan: Plan, broker: Broker, source: Source, runner: Runner) -> None:
        self.plan = plan
        self.held: dict[str, Held] = {}
        self.started: Counter[str] = Counter()
        #: Why the broker cannot be used just now, and why some queues cannot.
        self.problem: str | None = None
        self.refused_queues: dict[str, str] = {}
        self.on_heartbeat: Callable[[], None] = lambda: None
        self.on_reconnect: Callable[[], None] = lambda: None
        self._broker, self._source, self._runner = broker, source, runner
        self._kinds = {kind.name: kind for kind in plan.kinds}
        self._events = Events(plan.name)
        self._waker = Waker()
        self._orders: deque[Callable[[], object]] = deque()
        self._unread = Unread()
        #: Jobs with output to ship or an outcome to settle.
        self._changed: dict[Job, Held] = {}
        #: Copies that have lost their lease, and are being killed unless they are refereed.
        self._disowned: set[Job] = set()
        self._rejected: list[tuple[Claim, str]] = []
        self._revoked: list[str] = []
        self._stop_requests = 0
        self._low_on_memory = False
        self._congestion = Congestion()
        self._drain_deadline: float | None = None
        self._next_exchange = self._next_heartbeat = 0.0
        self._busy_at = time.monotonic()

    def soon(self, order: Callable[[], object]) -> None:
        self._orders.append(order)
        self._waker.wake()

    @property
    def draining(self) -> bool:
        return self._stop_requests > 0

    def drain(self) -> None:
        if not self.draining:
            self._stop_requests = 1
            self._drain_deadline = time.monotonic() + self.plan.drain_timeout if self.plan.drain_timeout else None
            logger.info("draining: waiting for %d task(s). A second signal hands them back.", len(self.held))

    def stop_sooner(self) -> None:
        """The first call drains. The second stops the tasks and hands them back; a third skips their grace."""
        if not self.draining:
            return self.drain()
        self._stop_requests += 1
        self._drain_deadline = None
        logger.warning("stopping now: handing back %d task(s)", len(self.held))
        for held in self.held.values():
            held.interrupted = True
        for job in [*(held.job for held in self.held.values()), *self._disowned]:
            self._runner.stop(job, signal.SIGTERM if self._stop_requests == 2 else signal.SIGKILL)
        return None

    def revoke(self, attempts: Iterable[str], with_signal: int | None) -> None:
        """Cancel those that wait on a queue. With a signal, also stop those that run here."""
        for attempt in attempts:
            if attempt not in self.held:
                self._revoked.append(attempt)
            elif with_signal is not None:
                self._cancel(attempt, with_signal)

    def info(self) -> WorkerInfo:
        running = Counter(held.claim.queue for held in self.held.values())
        holding_back = "draining" if self.draining else "low on memory" if self._low_on_memory else None
        plan, broker = self.plan, self._broker
        return WorkerInfo(
            plan.name,
            broker.team,
            plan.queues,
            plan.slots,
            running,
            holding_back,
            broker.results_fingerprint,
            os.getpid(),
        )

    def hindrance(self) -> str | None:
        """Why it cannot take tasks just now."""
        return self.problem or next(iter(self.refused_queues.values()), None) or self.info().holding_back

    def connect(self) -> None:
        """The first contact. A broker or queue that cannot be used now is an error, not something to wait out."""
        for reason in self._join().values():
            self._source.exchange(Turn((), leave=True))
            raise ShunterError(reason)

    def run(self) -> None:
        """Until it has drained."""
        while not self._finished():
            try:
                if (began := time.monotonic()) >= self._next_exchange:
                    self._talk()
                    if time.monotonic() > began + self._broker.lease:
                        self._talk()  # It was frozen. What it has just claimed may be another's, and must not start.
                self._runner.flush()
                self._wait()
            except BrokerError as error:
                self._note_outage(error)
        self._leave()

    def _finished(self) -> bool:
        if self._stop_requests > 1 and self.problem:
            return not len(self._runner)  # Their leases will run out.
        return self.draining and not self.held and not self._disowned

    def _wait(self) -> None:
        bell = self._source.listen(self._open_queues() if self._free_slots() > 0 else ())
        ready = self._waker.wait(self._next_exchange - time.monotonic(), self._runner.fileno(), bell)
        urgent = bool(self._orders)
        if self._runner.fileno() in ready:
            urgent |= self._collect()
        while self._orders:
            self._orders.popleft()()
            self._next_heartbeat = 0.0
        if self._drain_deadline and time.monotonic() > self._drain_deadline:
            self.stop_sooner()
        if bell in ready and self._source.heard():
            urgent = True
        if urgent and self._source.connected:
            self._next_exchange = 0.0

    def _collect(self) -> bool:
        jobs = self._runner.receive()
        for job in jobs:
            if job not in self._disowned:
                self._changed[job] = self.held[job.attempt.id]
            elif job.outcome:
                self._disowned.remove(job)
                job.discard_output()
        return bool(jobs)

    def _open_queues(self) -> list[str]:
        return [queue for queue in self.plan.queues if queue not in self.refused_queues]

    def _free_slots(self) -> int:
        if self.draining or self._low_on_memory:
            return 0
        return self.plan.slots - len(self.held) - len(self._disowned)

    def _talk(self) -> None:
        if not self._source.connected:
            self._note_refusals(self._join())
            self.on_reconnect()
        now = time.monotonic()
        shipment = Shipment(self._changed, _OUTPUT_BUDGET, self._congestion)
        turn = self._compose(shipment, now)
        answer = self._source.exchange(turn)
        shipment.commit()
        self._confirm(shipment)
        self._obey(answer, turn)
        if self.problem:
            logger.info("the broker is back; %d task(s) still run here", len(self._runner))
            self.problem = None
        if turn.info:
            self.on_heartbeat()
        more_output = bool(shipment.chunks and self._changed)
        if more_output or self._rejected or (answer.more and turn.want and self._free_slots() > 0):
            self._next_exchange = 0.0
        else:
            self._next_exchange = min(
                self._next_heartbeat, now + (_EVENT_DELAY if self._source.has_unsent_events else 60)
            )

    def _compose(self, shipment: Shipment, now: float) -> Turn:
        settle, hand_back = [], []
        for job in shipment.complete:
            held, outcome = self._changed[job], job.outcome
            assert outcome is not None
            if outcome.cause == "worker_lost":
                hand_back.append((held.claim, True))
            elif outcome.state == "cancelled" and held.interrupted and not held.cancelled:
                hand_back.append((held.claim, held.claim.once or self._broker.max_redeliveries == 0))
            else:
                settle.append(outcome)
        if self.plan.min_free_memory:
            self._check_memory()
        turn = Turn(self._open_queues(), output=shipment.chunks, settle=settle, hand_back=hand_back)
        turn.with_output, turn.reject, turn.cancel = shipment.with_output, self._rejected, self._revoked
        if not (self.draining or self._low_on_memory):
            turn.want = max(0, self._free_slots() + len(shipment.complete))
            suspect_at = max(2, self._broker.max_redeliveries)
            turn.take_suspect = all(held.claim.lost < suspect_at for held in self.held.values())
        if now >= self._next_heartbeat:
            self._beat(now)
            turn.info = self.info()
        return turn

    def _check_memory(self) -> None:
        low = system.free_memory() < self.plan.min_free_memory
        if low != self._low_on_memory:
            logger.warning(
                "free memory is %s", "below the floor: taking no new task" if low else "above the floor again"
            )
        self._low_on_memory = low

    def _beat(self, now: float) -> None:
        self._next_heartbeat = now + min(self._broker.heartbeat, _BUSY_HEARTBEAT if self.held else 60)
        self._unread.expire(now)
        if self.plan.idle_timeout and not self.held and now > self._busy_at + self.plan.idle_timeout:
            logger.info("no task for %g s", self.plan.idle_timeout)
            self.drain()

    def _confirm(self, shipment: Shipment) -> None:
        self._rejected, self._revoked = [], []
        for job in shipment.complete:
            self._settled(self._changed[job])
        for job in [job for job in self._changed if job.outcome is None and not job.has_unshipped_output]:
            del self._changed[job]

    def _settled(self, held: Held) -> None:
        del self.held[held.claim.id], self._changed[held.job]
        self._busy_at = time.monotonic()
        outcome = held.job.outcome
        assert outcome is not None
        if outcome.cause == "worker_lost" or (outcome.state == "cancelled" and not held.cancelled):
            held.job.discard_output()  # It was handed back.
            return
        self._unread.add(held)
        if outcome.state != "success":
            logger.info("%s: %s", held.kind.describe(held.job.attempt)[1], outcome.reason)

    def _obey(self, answer: Answer, turn: Turn) -> None:
        self._congestion.note(answer.congested, answer.unheard)
        for attempt in answer.lost:
            self._disown(attempt)
        for attempt in answer.read:
            self._unread.forget(attempt)
        for claim in answer.claims:
            self._start(claim)
        for attempt in answer.cancelled:
            self._cancel(attempt, signal.SIGTERM)
        if turn.info:
            self._note_refusals(answer.refused_queues)

    def _note_refusals(self, refused: dict[str, str]) -> None:
        for queue in refused.keys() - self.refused_queues.keys():
            logger.error("%s", refused[queue])
        self.refused_queues = refused

    def _start(self, claim: Claim) -> None:
        try:
            kind, attempt = decode_message(claim.message, claim.id, self._kinds, self._broker.team)
        except ShunterError as error:
            logger.warning("set aside the message %s on the queue %r: %s", claim.id, claim.queue, error)
            self._rejected.append((claim, str(error)))
            return
        self._disown(claim.id)
        claim.once = not kind.redeliver
        self.held[claim.id] = Held(claim, kind, self._runner.start(attempt, claim.delivery))
        self.started[kind.name] += 1
        self._source.add_events(self._events.started(claim.id, *kind.describe(attempt), claim.queue))

    def _cancel(self, attempt: str, with_signal: int) -> None:
        if held := self.held.get(attempt):
            held.cancelled = True
            self._runner.stop(held.job, with_signal)

    def _disown(self, attempt: str) -> None:
        held = self.held.pop(attempt, None) or self._unread.take(attempt)
        if held is None:
            return
        self._changed.pop(held.job, None)
        if held.job.outcome:
            held.job.discard_output()
        elif held.kind.refereed:
            self._disowned.add(held.job)
        else:
            logger.warning("%s is no longer this worker's: killing this copy", held.kind.describe(held.job.attempt)[1])
            self._disowned.add(held.job)
            self._runner.stop(held.job, signal.SIGKILL)

    def _join(self) -> dict[str, str]:
        """Returns the queues that it may not use, each with the reason."""
        unread = self._unread.all()
        claims = [held.claim for held in self.held.values()]
        joined = self._source.join(self.info(), claims, [held.claim for held in unread])
        self._rejected = []
        self._next_heartbeat = 0.0
        for attempt in joined.lost:
            self._disown(attempt)
        settled = set(joined.settled)
        for held in [held for held in self._changed.values() if held.claim.id in settled and held.job.outcome]:
            self._settled(held)
        if joined.data_lost:
            logger.warning("the broker may have lost data: telling it again what this worker holds")
            for held in unread:
                if held.claim.id not in settled and self._unread.take(held.claim.id):
                    self.held[held.claim.id] = held
            for held in self.held.values():
                held.job.rewind_output()
                self._changed[held.job] = held
        return joined.refused_queues

    def _note_outage(self, error: BrokerError) -> None:
        # The first try is at once: most often only the connection was lost.
        self._next_exchange = time.monotonic() + (_RECONNECT_PAUSE if self.problem else 0)
        if self.problem is None:
            logger.warning("%s Tasks run on while this worker reconnects.", f"{error}".rstrip(".") + ".")
        else:
            self._runner.flush()
        self.problem = str(error)
        self.on_heartbeat()
        self._wait()

    def _leave(self) -> None:
        try:
            if self._source.connected:
                self._source.exchange(Turn((), leave=True))
        except BrokerError as error:
            logger.warning("%s", error)
        for held in self._unread.all():
            held.job.discard_output()
