"""Output on its way through Redis."""

from contextlib import closing

from shunter.broker_config.broker import Brokers
from shunter.broker_config.feed import Feed, Request, Sent
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.leases import Leases
from shunter.broker_config.messages import Kind
from shunter.broker_config.source import Turn
from shunter.sdk import Attempt, Chunk, Task
from tests.harness import wait_until


def test_an_acknowledgement_from_before_a_reconnect_skips_nothing(site, broker):
    scope, sent = Brokers(site.settings()).main(), Sent(Attempt("a", Task("true")), Kind(), "q")
    feed = Feed(scope)
    with closing(feed.link), closing(Leases(scope, "w", {})) as worker:
        feed.link.connect()
        feed.exchange(Request(publish=[sent]))
        worker.join(WorkerInfo("w", None, ["q"], 1), [], [])
        [claim] = worker.exchange(Turn(["q"], want=1)).claims
        worker.exchange(Turn([], output=[Chunk("a", claim.delivery, "stdout", n, b"x") for n in range(6)]))
        first = [feed.exchange(Request(budget=1)) for _ in range(3)][-1]
        feed.exchange(Request(find=[sent]))
        rest = feed.exchange(Request(budget=1000, output_read=first.output_read))
    assert [chunk.offset for chunk in rest.output] == [3, 4, 5]


def test_a_run_without_an_owner_does_not_cut_the_output_of_others(site, broker, ledger):
    site.set("celery", broker_output_limit="12MiB")
    site.worker()
    abandoned = site.start_run([f"{ledger.held()}; head -c 16000000 /dev/zero"])
    ledger.wait_for_starts(1)
    abandoned.kill()
    wait_until(lambda: not broker.client.keys("shunter:1:reading:*"), "its owner to be missed")
    ledger.open_gate()
    wait_until(lambda: broker.client.keys("celery-task-meta-*"), "its task to be settled")
    assert site.run(["seq 100000"])["1"]["stdout"].split() == [str(n) for n in range(1, 100_001)]
