"""The thread that talks to one Redis broker for a CeleryExecutor.

An attempt is published only when the broker is known not to have it. After any doubt (a lost reply, lost data, a new
owner) it is first looked for, and sent again only once workers have had time to say that they hold it.
"""

import time
from collections import Counter
from collections.abc import Collection
from functools import partial
from itertools import islice

from shunter.broker_config.broker import Broker
from shunter.broker_config.feed import Feed, News, Request, Sent
from shunter.broker_config.link import GRACE, Link, Resync
from shunter.executor.base import Executor, Report, cancelled_unstarted
from shunter.executor.route import Outages, Route
from shunter.sdk.errors import BrokerError, ShunterError
from shunter.sdk.outcome import Cause, Outcome

_BATCH = 2000
_AUDIT_AT_ONCE = 100
_NEWS_BUDGET = 4 << 20
_POLL = 0.25  # Starts ring no bell.
_IDLE_POLL = 10.0
# Time for an owner that was frozen to find out whether its runs are still its own.
_THAW_PAUSE = 2.0
# While the workers have plenty waiting, news may gather this long: fewer and larger batches cost much less.
_PACE = 0.02


class RedisRoute(Route):
    def __init__(self, executor: Executor, broker: Broker) -> None:
        self._feed = Feed(broker)
        self._outages = Outages(executor, f"Redis at {broker.address}")
        #: Every attempt without an outcome. The next four say what is still to be done for some of them.
        self._outstanding: dict[str, Sent] = {}
        self._to_publish: dict[str, Sent] = {}
        self._to_find: dict[str, Sent] = {}
        self._missing: dict[str, Sent] = {}
        self._to_cancel: dict[str, Sent] = {}
        self._per_queue: Counter[str] = Counter()
        self._to_retire: list[str] = []
        self._to_audit: list[str] = []
        self._output_read: list[tuple[str, int]] = []
        self._epoch = 0
        self._late = self._full = False
        self._next_exchange = self._next_chores = self._not_before = 0.0
        super().__init__(executor, broker)

    def check(self, queues: Collection[str]) -> None:
        link = Link(self._broker, "check")
        try:
            for reason in link.connect(queues).values():
                raise ShunterError(reason)
        finally:
            link.close()

    def publish(self, batch: list[Sent]) -> None:
        self._soon(lambda: self._follow(batch, self._to_publish))

    def adopt(self, batch: list[Sent]) -> None:
        self._soon(lambda: self._follow(batch, self._to_find))

    def cancel(self, batch: list[Sent]) -> None:
        self._soon(partial(self._cancel, batch))

    def release(self, batch: list[Sent]) -> None:
        self._soon(partial(self._release, batch))

    def dismiss(self, batch: list[Sent]) -> None:
        self._soon(partial(self._dismiss, batch))

    def _follow(self, batch: list[Sent], first_step: dict[str, Sent]) -> None:
        for sent in batch:
            if sent.attempt.id not in self._outstanding:
                self._outstanding[sent.attempt.id] = first_step[sent.attempt.id] = sent
                self._per_queue[sent.queue] += 1

    def _forget(self, attempt: str) -> bool:
        sent = self._outstanding.pop(attempt, None)
        if sent is None:
            return False
        self._per_queue[sent.queue] -= 1
        for step in (self._to_publish, self._to_find, self._missing, self._to_cancel):
            if step:
                step.pop(attempt, None)
        return True

    def _cancel(self, batch: list[Sent]) -> None:
        unsent = []
        for given in batch:
            attempt = given.attempt.id
            sent = self._outstanding.get(attempt, given)
            sent.cancelled = True
            if self._to_publish.pop(attempt, None) and not sent.offered:
                self._forget(attempt)
                unsent.append(sent.attempt)
            else:
                self._missing.pop(attempt, None)
                self._to_cancel[attempt] = sent
        self._executor.report(Report(ended=cancelled_unstarted(unsent)))

    def _release(self, batch: list[Sent]) -> None:
        for sent in batch:
            self._forget(sent.attempt.id)

    def _dismiss(self, batch: list[Sent]) -> None:
        self._to_retire += [sent.attempt.id for sent in batch if self._forget(sent.attempt.id)]

    def _acknowledge(self, ended: list[str], output_read: list[tuple[str, int]], epoch: int) -> None:
        self._to_retire += ended
        if epoch == self._epoch:  # Otherwise the counts are of chunks that are gone.
            self._output_read += output_read

    def _run(self) -> None:
        try:
            while not self._closing or (self._has_work() and not self._outages.away):
                try:
                    self._wait()
                    if time.monotonic() >= max(self._next_exchange, self._not_before):
                        self._exchange()
                except BrokerError as error:
                    self._note_failure(error)
        finally:
            self._feed.link.close()
            self._waker.close()

    def _has_work(self) -> bool:
        sending = self._to_publish and not self._full
        return bool(sending or self._to_find or self._to_cancel or self._to_retire or self._feed.link.has_riders)

    def _wait(self) -> None:
        pause = self._not_before - time.monotonic()
        if 0 < pause <= _PACE:
            time.sleep(pause)
        bell = self._feed.listen() if self._outstanding and pause <= _PACE else None
        idle = not (self._feed.link.connected or self._outstanding or self._has_work())
        timeout = None if idle else max(self._next_exchange, self._not_before) - time.monotonic()
        if bell in self._waker.wait(timeout, bell) and self._feed.link.heard():
            self._next_exchange = 0.0
        self._obey()
        if self._has_work() or self._output_read:
            self._next_exchange = 0.0
        elif self._closing or not (self._outstanding or self._feed.link.connected):
            self._next_exchange = time.monotonic() + _IDLE_POLL

    def _connect(self) -> None:
        link = self._feed.link
        link.connect()
        if self._epoch not in (0, link.epoch):
            self._output_read = []
        elif self._late:
            self._not_before = time.monotonic() + _THAW_PAUSE
        self._epoch, self._late = link.epoch, False
        # The reply that was lost may have held news of any of them.
        for attempt, sent in self._outstanding.items():
            if sent.offered or attempt not in self._to_publish:
                self._to_publish.pop(attempt, None)
                self._to_find[attempt] = sent
                if sent.cancelled:
                    self._to_cancel[attempt] = sent
        self._missing.clear()

    def _exchange(self) -> None:
        if not self._feed.link.connected:
            return self._connect()
        now = time.monotonic()
        request = self._compose(now)
        news = self._feed.exchange(request)
        self._outages.answered()
        self._confirm(request, news)
        self._pass_on(news)
        backlog = self._to_publish and not self._full
        unread = news.more and self._executor.room
        if self._has_work() or unread:
            self._next_exchange = 0.0
        else:
            self._next_exchange = now + (_PACE if news.more else _POLL if self._outstanding else _IDLE_POLL)
        if news.ended and not (backlog or unread) and len(self._outstanding) > 2 * self._lookout.total_slots + 32:
            self._not_before = now + _PACE
        return None

    def _compose(self, now: float) -> Request:
        chores = now >= self._next_chores
        if chores:
            self._next_chores = now + self._broker.heartbeat
            self._review_missing()
        request = Request(budget=min(self._executor.room, _NEWS_BUDGET), chores=chores)
        request.audit = self._next_to_audit() if chores else ()
        request.publish = list(islice(self._to_publish.values(), 1 if self._full else _BATCH))
        for sent in request.publish:
            sent.offered = True
        request.find = list(islice(self._to_find.values(), _BATCH))
        request.cancel = [(sent, key in self._outstanding) for key, sent in islice(self._to_cancel.items(), _BATCH)]
        request.retire, request.output_read = self._to_retire[: 2 * _BATCH], self._output_read
        return request

    def _next_to_audit(self) -> list[str]:
        """A few at a time, in turn. A refereed attempt's message may rightly be with a stock worker."""
        self._to_audit = self._to_audit or list(reversed(self._outstanding))
        some = [self._to_audit.pop() for _ in range(min(_AUDIT_AT_ONCE, len(self._to_audit)))]
        return [attempt for attempt in some if (sent := self._outstanding.get(attempt)) and not sent.kind.refereed]

    def _review_missing(self) -> None:
        missing, self._missing = self._missing, {}
        for sent in missing.values():
            self._consider_missing(sent)
            if sent.delivery and sent.attempt.id in self._missing:
                self._to_find[sent.attempt.id] = self._missing.pop(sent.attempt.id)

    def _consider_missing(self, sent: Sent) -> None:
        """The broker does not know it. If it had started, its worker has a whole lease in which to say so."""
        patience = max(GRACE, self._broker.lease) if sent.delivery else GRACE
        if self._feed.link.now < self._epoch + patience * 1000:
            self._missing[sent.attempt.id] = sent
        elif sent.kind.refereed:
            self._forget(sent.attempt.id)
            cause: Cause = "worker_lost" if sent.delivery else "not_started"
            reason = f"Redis at {self._broker.address} does not have it, and no worker says that it runs it"
            self._executor.report(Report(ended=[Outcome(sent.attempt.id, "failed", cause, reason)]))
        else:
            sent.lost, sent.delivery, sent.offered = sent.lost + bool(sent.delivery), 0, True
            self._to_publish[sent.attempt.id] = sent

    def _confirm(self, request: Request, news: News) -> None:
        for sent in request.publish[: news.published]:
            del self._to_publish[sent.attempt.id]
        for sent in request.find:
            del self._to_find[sent.attempt.id]
        for sent, _ in request.cancel:
            del self._to_cancel[sent.attempt.id]
        del self._to_retire[: len(request.retire)]
        self._output_read = []
        for attempt in news.unknown:
            if not self._outstanding[attempt].cancelled:
                self._consider_missing(self._outstanding[attempt])

    def _pass_on(self, news: News) -> None:
        report = Report(notices=self._notices(news))
        for start in news.started:
            if (sent := self._outstanding.get(start.attempt)) and sent.reported != start.delivery:
                sent.delivery = sent.reported = start.delivery
                report.started.append(start)
        report.output = [chunk for chunk in news.output if chunk.attempt in self._outstanding]
        output_read = [each for each in news.output_read if each[0] in self._outstanding]
        report.ended = [outcome for outcome in news.ended if self._forget(outcome.attempt)]
        ended = [outcome.attempt for outcome in report.ended]
        if ended or output_read:
            report.receipts.append(partial(self._soon, partial(self._acknowledge, ended, output_read, self._epoch)))
        self._executor.report(report)

    def _notices(self, news: News) -> list[str]:
        notices = []
        full = news.full and bool(self._to_publish)
        if full and not self._full:
            notices.append(
                f"Redis at {self._broker.address} is at its maxmemory, so new tasks wait here until it has room. "
                "None is lost. Raise maxmemory, or free what else it holds."
            )
        self._full = full
        if news.workers is not None:
            self._per_queue = +self._per_queue
            notices += self._lookout.update(news.workers, self._per_queue)
        return notices

    def _note_failure(self, error: BrokerError) -> None:
        self._late = isinstance(error, Resync)
        self._next_exchange = 0.0
        if pause := self._outages.failed(error):
            self._not_before = time.monotonic() + pause
