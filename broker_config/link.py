"""A connection that runs our Lua scripts, and a second one that waits for a bell."""

import hashlib
import logging
import time
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
import redis

from shunter.broker_config.broker import Broker
from shunter.broker_config.events import Event, Events, encode_events
from shunter.broker_config.messages import FORMAT, result_record
from shunter.broker_config.redis_client import SOCKET_TIMEOUT, database_number, evicts, explain, open_redis
from shunter.broker_config.results import ResultWriter
from shunter.sdk.errors import BrokerError, ShunterError
from shunter.sdk.outcome import Outcome

#: After Redis may have lost data, workers have this long to say what they hold. It exceeds the socket timeout
#: plus a heartbeat, which is how long one can take to notice a dead connection.
GRACE = 5.0
_BELL_SECONDS = 5
_encode = msgspec.json.Encoder().encode
decode_outcome = msgspec.json.Decoder(Outcome).decode
logger = logging.getLogger("shunter.broker")


class Resync(BrokerError):
    """The broker may have lost data, or has ended our session. Connect again."""


def key(broker: Broker, name: str) -> str:
    """One of our keys. lua/common.lua has the list."""
    return f"{broker.address.prefix}shunter:{FORMAT}:{name}"


@cache
def script(name: str) -> tuple[bytes, bytes]:
    """A script's SHA and source."""
    folder = files("shunter.broker_config") / "lua"
    source = (folder / "common.lua").read_bytes() + (folder / f"{name}.lua").read_bytes()
    return hashlib.sha1(source, usedforsecurity=False).hexdigest().encode(), source


def explain_refusal(broker: Broker, queue: str, code: bytes) -> str:
    cause, _, detail = code.decode().partition(":")
    if cause == "type":
        return f"the queue {queue!r} cannot be used: {broker.address} has a {detail} under that name. Choose another."
    holder = f"the team {detail!r}" if detail else "the global scope"
    return (
        f"the queue {queue!r} on {broker.address} is in use by {holder}. Teams must not share a queue: "
        "give each its own Redis database, its own global_keyprefix or its own queue names."
    )


class Link:
    """For one thread. After any BrokerError it is disconnected, and `connect` starts afresh."""

    def __init__(self, broker: Broker, name: str) -> None:
        self.broker = broker
        #: When the broker may last have lost data, and its time at the last reply, in its own milliseconds.
        self.epoch = 0
        self.now = 0
        #: They go with the next request, and are dropped if that fails: nothing depends on them.
        self.events: list[Event] = []
        self._records: list[Outcome] = []
        self._event_maker = Events(name)
        self._writer = ResultWriter(broker) if broker.results else None
        self._events_channel = f"{broker.address.prefix}/{database_number(broker.address)}.celeryev/task.multi"
        self._client: redis.Redis | None = None
        self._commands: Any = None
        self._bell: Any = None
        self._bell_names: Sequence[str] = ()
        self._bell_due: float | None = None
        self._common = {
            "prefix": broker.address.prefix,
            "team": broker.team or "",
            "lease": int(broker.lease * 1000),
            "gap": int(broker.heartbeat * 2000),
            "grace": int(GRACE * 1000),
            "retention": int(broker.retention * 1000),
            "max_redeliveries": broker.max_redeliveries,
        }

    @property
    def connected(self) -> bool:
        return self._client is not None

    @property
    def has_riders(self) -> bool:
        return bool(self.events or self._records)

    def connect(self, queues: Iterable[str] = ()) -> dict[str, str]:
        """Returns the queues that this team may not use, each with the reason."""
        self.disconnect()
        try:
            self._client = open_redis(self.broker.address)
            self._commands = self._client.connection_pool.get_connection()
        except (redis.RedisError, OSError) as error:
            raise self._failed(error) from None
        policy, too_old, refusals = self.call("hello", {"reconnected": self.epoch != 0, "queues": list(queues)})
        if too_old:
            self.disconnect()
            raise BrokerError(
                f"Redis at {self.broker.address} cannot run HRANDFIELD. Shunter needs Redis 6.2 or newer, or Valkey, "
                "and a user who may run the commands for hashes."
            )
        if policy != b"noeviction":
            self.disconnect()
            raise evicts(self.broker.address, policy.decode())
        return self.refusals(refusals)

    def refusals(self, pairs: list[list[bytes]]) -> dict[str, str]:
        return {queue.decode(): explain_refusal(self.broker, queue.decode(), code) for queue, code in pairs}

    def call(self, name: str, request: dict[str, Any], blobs: Sequence[bytes] = ()) -> list[Any]:
        request |= self._common
        request["epoch"] = self.epoch
        riders = self._board_riders(request)
        sha, source = script(name)
        arguments = (b"0", _encode(request), *riders, *blobs)
        try:
            try:
                self._commands.send_command(b"EVALSHA", sha, *arguments)
                epoch, self.now, closed, *reply = self._commands.read_response()
            except redis.exceptions.NoScriptError:
                self._commands.send_command(b"EVAL", source, *arguments)
                epoch, self.now, closed, *reply = self._commands.read_response()
        except (redis.RedisError, OSError) as error:
            raise self._failed(error) from None
        if not reply:
            self.disconnect()
            raise Resync(f"Redis at {self.broker.address} has lost data, or has not heard from us for too long")
        self.epoch = epoch
        if closed:
            self.announce([decode_outcome(outcome) for outcome in closed], recorded=False)
        return list(reply)

    def announce(self, outcomes: list[Outcome], recorded: bool) -> None:
        """Tell Flower and the result backend of final outcomes. `recorded`: the broker's own Redis has them."""
        self.events += map(self._event_maker.ended, outcomes)
        if self._writer:
            self._writer.write(outcomes)
        elif not recorded:
            self._records += outcomes

    def _board_riders(self, request: dict[str, Any]) -> list[bytes]:
        blobs = []
        if self.events:
            request["events"] = self._events_channel
            blobs.append(encode_events(self.events))
            self.events = []
        if self._records:
            request["records"] = [outcome.attempt for outcome in self._records]
            blobs += [_encode(result_record(outcome)) for outcome in self._records]
            self._records = []
        return blobs

    def listen(self, names: Sequence[str]) -> int | None:
        """A descriptor that turns readable when one of these bells rings. Then call `heard`."""
        if self._client is None or not names:
            return None
        if self._bell_due is not None and (names != self._bell_names or time.monotonic() > self._bell_due):
            self._bell.disconnect()
            self._bell_due = None
        try:
            if self._bell_due is None:
                self._bell = self._bell or self._client.connection_pool.get_connection()
                self._bell.send_command("BLPOP", *(key(self.broker, f"bell:{name}") for name in names), _BELL_SECONDS)
                self._bell_names, self._bell_due = names, time.monotonic() + _BELL_SECONDS + SOCKET_TIMEOUT
        except (redis.RedisError, OSError) as error:
            raise self._failed(error) from None
        return self.bell_fileno

    @property
    def bell_fileno(self) -> int | None:
        return None if self._bell_due is None else int(self._bell._sock.fileno())

    def heard(self) -> str | None:
        """The bell that rang, or None if the wait just ran out."""
        self._bell_due = None
        try:
            rang = self._bell.read_response()
        except (redis.RedisError, OSError) as error:
            raise self._failed(error) from None
        return rang[0].decode().removeprefix(key(self.broker, "bell:")) if rang else None

    def _failed(self, error: Exception) -> ShunterError:
        self.disconnect()
        return explain(self.broker.address, error)

    def disconnect(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = self._commands = self._bell = self._bell_due = None

    def close(self) -> None:
        self.disconnect()
        if self._writer:
            self._writer.close()
