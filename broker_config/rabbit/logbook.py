"""The state of each attempt, and each worker's lease. An entry changes only if nobody changed it since it was read."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from shunter.broker_config.broker import Broker
from shunter.broker_config.events import Event, Events
from shunter.broker_config.link import GRACE
from shunter.broker_config.rabbit.shelf import Version, open_shelf
from shunter.broker_config.results import ResultWriter
from shunter.sdk.errors import BrokerError
from shunter.sdk.outcome import Outcome

# A running attempt's entry must outlast it, whatever the retention.
_RUNNING_LIFE = 366 * 86400


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    version: int = 0
    state: Literal["unknown", "queued", "running", "ended"] = "unknown"
    #: The lease that covers it, or under which it was settled.
    session: str | None = None
    worker: str | None = None
    delivery: int = 0
    #: How many workers it has lost, and whether it must not be sent again after losing one.
    lost: int = 0
    once: bool = False
    cancel: bool = False
    outcome: Outcome | None = None

    @property
    def waits(self) -> bool:
        return self.state in ("unknown", "queued")

    def ended(self, outcome: Outcome) -> Entry:
        return replace(self, state="ended", outcome=outcome)

    def cancelled(self) -> Entry:
        if self.waits:
            return self.ended(Outcome(self.id, "cancelled", "cancelled", "cancelled before it started"))
        return replace(self, cancel=True) if self.state == "running" else self

    def put_back(self, blame: bool, max_redeliveries: int) -> Entry:
        """Take it from its worker. `blame` counts that as a lost delivery."""
        entry = replace(self, state="queued", session=None, lost=self.lost + blame)
        if self.cancel:
            outcome = Outcome(self.id, "cancelled", "cancelled", "cancelled")
        elif blame and (self.once or entry.lost > max_redeliveries):
            times = "once" if entry.lost == 1 else f"{entry.lost} times"
            why = f"worker_lost: its worker died or fell silent {times}, last {self.worker}, and it is not sent again"
            outcome = Outcome(self.id, "failed", "worker_lost", why)
        else:
            return entry
        outcome.worker, outcome.delivery = self.worker, self.delivery
        return entry.ended(outcome)


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode


class Logbook:
    """For one thread. Every method may raise BrokerError, and may then be called again."""

    def __init__(self, broker: Broker, name: str) -> None:
        self.shelf = open_shelf(broker)
        #: For Flower. Whoever holds the connection to RabbitMQ sends them.
        self.events: list[Event] = []
        self._broker = broker
        self._event_maker = Events(name)
        self._writer = ResultWriter(broker)
        self._renewals = 0
        self._answered_at = self._steady_from = float("-inf")

    @property
    def steady(self) -> bool:
        """The backend has answered for long enough that every live worker has had its say."""
        return time.monotonic() >= self._steady_from

    def read(self, attempts: Collection[str]) -> dict[str, Entry]:
        stored = self._read(f"attempt:{attempt}" for attempt in attempts) if attempts else {}
        return {each: _decode(text) if (text := stored.get(f"attempt:{each}")) else Entry(each) for each in attempts}

    def change(self, entries: Mapping[str, Entry], decide: Callable[[Entry], Entry]) -> dict[str, Entry]:
        """Returns the entries as they then are. `decide` is asked again about one that another changed first."""
        current, undecided = dict(entries), list(entries.values())
        while wanted := {
            f"attempt:{old.id}": replace(new, version=old.version + 1)
            for old in undecided
            if (new := decide(old)) != old
        }:
            versions = {key: Version(new.version, _encode(new), self._life(new)) for key, new in wanted.items()}
            stored, undecided = self.shelf.advance(versions), []
            for key, new in wanted.items():
                if stored[key] != versions[key].value:
                    current[new.id] = _decode(stored[key])
                    undecided.append(current[new.id])
                    continue
                current[new.id] = new
                if new.outcome:
                    self.announce(new.outcome)
        return current

    def announce(self, outcome: Outcome) -> None:
        self.events.append(self._event_maker.ended(outcome))
        self._writer.write([outcome])

    def renew(self, session: str) -> None:
        self._renewals += 1
        lease = Version(self._renewals, b"%d" % self._renewals, self._broker.lease)
        self._timed(lambda: self.shelf.advance({f"worker:{session}": lease}))

    def lapsed_sessions(self, entries: Iterable[Entry]) -> set[str | None]:
        """Those of the running entries' workers whose leases have run out."""
        leases = {f"worker:{entry.session}": entry.session for entry in entries if entry.state == "running"}
        return {leases[key] for key in leases.keys() - self._read(leases).keys()} if leases else set()

    def reap(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """Put back those whose worker's lease has run out. Returns all the entries as they then are."""
        lapsed = self.lapsed_sessions(entries.values())

        def put_back(entry: Entry) -> Entry:
            is_lost = entry.state == "running" and entry.session in lapsed
            return entry.put_back(True, self._broker.max_redeliveries) if is_lost else entry

        return self.change(entries, put_back) if lapsed and self.steady else dict(entries)

    def _life(self, entry: Entry) -> float:
        return _RUNNING_LIFE if entry.state == "running" else self._broker.retention + self._broker.lease

    def _read(self, keys: Iterable[str]) -> dict[str, bytes]:
        return self._timed(lambda: self.shelf.read(keys))

    def _timed(self, ask: Callable[[], dict[str, bytes]]) -> dict[str, bytes]:
        try:
            answer = ask()
        except BrokerError:
            self._answered_at = float("-inf")
            raise
        now = time.monotonic()
        if now > self._answered_at + 3 * self._broker.heartbeat:
            # The backend may have been away, and then a lapsed lease says nothing about its worker.
            self._steady_from = now + min(GRACE, self._broker.lease)
        self._answered_at = now
        return answer

    def close(self) -> None:
        self._writer.close()
        self.shelf.close()
