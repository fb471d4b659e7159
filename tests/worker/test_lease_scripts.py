"""The Lua scripts against a model, on real Redis, with their operations in any order."""

from contextlib import suppress
from dataclasses import dataclass

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from shunter.broker_config.broker import Brokers
from shunter.broker_config.feed import Feed, Request, Sent
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.leases import Leases
from shunter.broker_config.link import Resync
from shunter.broker_config.messages import Kind
from shunter.broker_config.source import Turn
from shunter.sdk import Attempt, Outcome, Task

MAX_REDELIVERIES = 2
KIND = Kind()
workers = st.integers(0, 2)
picks = st.integers(0, 50)


@dataclass
class Expected:
    sent: Sent
    state: str = "queued"
    holder: Worker | None = None
    delivery: int = 0
    lost: int = 0
    cancelled: bool = False
    reason: str = ""

    def put_back(self, blame):
        self.lost += blame
        self.holder, self.state = None, "queued"
        if self.cancelled:
            self.state, self.reason = "done", "cancelled"
        elif self.lost > MAX_REDELIVERIES:
            self.state, self.reason = "done", "worker_lost"


class Worker:
    def __init__(self, broker, number):
        self.info = WorkerInfo(f"w{number}", None, ["q"], 4)
        self.source = Leases(broker, self.info.name, {KIND.name: KIND})
        #: What it believes it holds.
        self.claims = {}
        self.expired = False
        self.source.join(self.info, [], [])


class Scripts(RuleBasedStateMachine):
    def __init__(self, server, broker):
        super().__init__()
        self.redis = server.client
        self.server = server
        self.redis.flushall()
        self.feed = Feed(broker)
        self.feed.link.connect()
        self.workers = [Worker(broker, number) for number in range(3)]
        self.model, self.reported = {}, {}

    def pick(self, index):
        return list(self.model.values())[index % len(self.model)]

    def own(self, **request):
        for outcome in self.feed.exchange(Request(budget=1 << 20, **request)).ended:
            assert self.reported.setdefault(outcome.attempt, outcome) == outcome, "two different outcomes"

    def exchange(self, worker, **turn):
        if worker.expired:
            with suppress(Resync):
                worker.source.exchange(Turn(["q"], want=1))
                raise AssertionError("a worker whose session has ended was served")
            self.rejoin_as(worker)
        return worker.source.exchange(Turn(["q"], **turn))

    def rejoin_as(self, worker):
        joined = worker.source.join(worker.info, list(worker.claims.values()), [])
        worker.expired, gone = False, set()
        for name, claim in worker.claims.items():
            expected = self.model[name]
            if expected.state == "done" or (expected.state == "running" and expected.delivery > claim.delivery):
                gone.add(name)
            else:
                expected.state, expected.holder, expected.delivery = "running", worker, claim.delivery
        assert (set(joined.lost), joined.settled) == (gone, [])
        worker.claims = {name: claim for name, claim in worker.claims.items() if name not in gone}
        for name, expected in self.model.items():
            if expected.holder is worker and name not in worker.claims:
                expected.put_back(blame=False)

    def holds(self, worker, claim):
        return self.model[claim.id].holder is worker and self.model[claim.id].delivery == claim.delivery

    @rule(priority=st.sampled_from([-1, 0, 1, 10]))
    def publish(self, priority):
        sent = Sent(Attempt(f"a{len(self.model)}", Task("true", priority=priority)), KIND, "q")
        self.model[sent.attempt.id] = Expected(sent)
        self.own(publish=[sent])

    @precondition(lambda self: self.model)
    @rule(index=picks)
    def republish(self, index):
        self.own(publish=[self.pick(index).sent])

    @precondition(lambda self: self.model)
    @rule(index=picks)
    def cancel(self, index):
        expected = self.pick(index)
        self.own(cancel=[(expected.sent, True)])
        expected.cancelled = True
        if expected.state == "queued":
            expected.state, expected.reason = "done", "cancelled"

    @rule(number=workers, want=st.integers(1, 3), reply_lost=st.sampled_from([False, False, True]))
    def claim(self, number, want, reply_lost):
        worker = self.workers[number]
        claims = self.exchange(worker, want=want).claims
        assert len(claims) <= want
        for claim in claims:
            expected = self.model[claim.id]
            assert expected.state == "queued", "claimed what was not waiting"
            assert claim.delivery > expected.delivery
            expected.state, expected.holder, expected.delivery = "running", worker, claim.delivery
        assert len(claims) == want or all(each.state != "queued" or each.lost > 1 for each in self.model.values())
        if reply_lost:
            self.rejoin_as(worker)
        else:
            worker.claims |= {claim.id: claim for claim in claims}

    @rule(number=workers)
    def renew(self, number):
        self.exchange(self.workers[number])

    @rule(number=workers)
    def reconnect(self, number):
        self.rejoin_as(self.workers[number])

    @rule(number=workers)
    def expire(self, number):
        worker = self.workers[number]
        infos = self.redis.hgetall("shunter:1:worker-info").items()
        for session in (session for session, info in infos if f'"{worker.info.name}"'.encode() in info):
            self.redis.zadd("shunter:1:workers", {session: 0})
        self.redis.hdel("shunter:1:broker", "tick", "calm")
        self.own(chores=True)
        worker.expired = True
        for expected in self.model.values():
            if expected.holder is worker:
                expected.put_back(blame=True)

    @rule(number=workers, index=picks, how=st.sampled_from(["settle", "settle", "hand back", "hand back with blame"]))
    def let_go(self, number, index, how):
        worker = self.workers[number]
        self.exchange(worker)
        if not worker.claims:
            return
        claim = worker.claims.pop(list(worker.claims)[index % len(worker.claims)])
        expected, is_owner = self.model[claim.id], self.holds(worker, claim)
        if how == "settle":
            outcome = Outcome(claim.id, "success", "exit", f"by {number} at {claim.delivery}", delivery=claim.delivery)
            refused = claim.id in self.exchange(worker, settle=[outcome]).lost
            assert is_owner or refused, "a settle from another than the owner was accepted"
            if is_owner:
                expected.state, expected.holder, expected.reason = "done", None, outcome.reason
        else:
            self.exchange(worker, hand_back=[(claim, how.endswith("blame"))])
            if is_owner:
                expected.put_back(blame=how.endswith("blame"))

    @rule(number=workers, index=picks)
    def settle_what_it_never_held(self, number, index):
        self.exchange(self.workers[number])
        if self.model and (expected := self.pick(index)).holder is not self.workers[number]:
            outcome = Outcome(expected.sent.attempt.id, "failed", "exit", "forged", delivery=expected.delivery)
            self.exchange(self.workers[number], settle=[outcome])

    @invariant()
    def each_attempt_is_in_exactly_one_place(self):
        self.own()
        held = [name.decode() for key in self.redis.keys("shunter:1:held:*") for name in self.redis.smembers(key)]
        assert sorted(held) == sorted(name for name, each in self.model.items() if each.state == "running")
        waiting = self.server.waiting("q") + self.redis.llen("shunter:1:suspects:q")
        assert waiting == sum(each.state == "queued" for each in self.model.values())
        assert self.reported.keys() == {name for name, each in self.model.items() if each.state == "done"}
        assert all(outcome.reason.startswith(self.model[name].reason) for name, outcome in self.reported.items())

    def teardown(self):
        self.feed.link.close()
        for worker in self.workers:
            worker.source.close()


def test_the_scripts_agree_with_the_model(site, broker):
    site.set("celery", max_redeliveries=MAX_REDELIVERIES)
    scope = Brokers(site.settings()).main()
    run_state_machine_as_test(
        lambda: Scripts(broker, scope),
        settings=settings(max_examples=80, stateful_step_count=60, phases=[Phase.generate]),
    )
