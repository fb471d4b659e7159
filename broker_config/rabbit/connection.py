"""One connection to RabbitMQ through kombu's transport. It fails fast, and never retries by itself."""

import select
import ssl
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import amqp
import kombu
import msgspec

from shunter.broker_config import urls
from shunter.broker_config.broker import Address, Broker
from shunter.broker_config.events import Event
from shunter.broker_config.fleet import WorkerInfo
from shunter.broker_config.messages import FORMAT
from shunter.broker_config.tls import tls_advice
from shunter.sdk.errors import BrokerError, quote

NEWS = f"shunter.{FORMAT}.news"
TOP_PRIORITY = 3
_SET_ASIDE = f"shunter.{FORMAT}.set-aside."
_MAX_NAME_BYTES = 255 - len(_SET_ASIDE)
_MAX_SET_ASIDE = 1000
TIMEOUT = 3.0
# A confirm waits for the disk.
_CONFIRM_TIMEOUT = 10.0
_ERRORS = (amqp.AMQPError, OSError)
_HEADER_FRAME = 2


class Bulletin(msgspec.Struct, omit_defaults=True):
    """What a worker tells every executor, so that none has to poll. A lost one only delays the news."""

    session: str
    #: Attempts whose entries or output are worth reading now, and those that it has settled.
    changed: list[str] = []
    settled: list[str] = []
    info: WorkerInfo | None = None
    leaving: bool = False


def set_aside_queue(queue: str) -> str:
    return _SET_ASIDE + queue


def tls_options(address: Address) -> dict[str, Any] | None:
    if address.tls is None:
        return None
    # kombu fills in a `server_hostname` of None, and with none at all the name goes unchecked.
    return {
        "cert_reqs": ssl.CERT_REQUIRED,
        "ca_certs": address.tls.ca_file,
        "certfile": address.tls.cert_file,
        "keyfile": address.tls.key_file,
        **({"server_hostname": None} if address.tls.check_hostname else {}),
    }


class Connection:
    """For one thread. After any BrokerError it is closed, and RabbitMQ takes back what was not acknowledged."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._urls = urls.split_urls(broker.address.url)
        self._amqp: Any = None
        self._channel: Any = None
        #: A refused declaration closes its channel, so declarations have their own.
        self._declarer: Any = None
        self._declared: set[str] = set()
        self._published = 0
        self._unconfirmed: set[int] = set()
        #: RabbitMQ is short of memory or disk, and has stopped reading from this connection.
        self.blocked = False

    @property
    def is_open(self) -> bool:
        return self._amqp is not None

    def fileno(self) -> int | None:
        return int(self._amqp.sock.fileno()) if self._amqp else None

    def open(self) -> None:
        """Tries each of the broker's addresses once, beginning with the last that worked."""
        self.drop()
        for remaining in reversed(range(len(self._urls))):
            try:
                with self.channel():
                    return self._connect(self._urls[0])
            except BrokerError:
                self._urls.append(self._urls.pop(0))
                if not remaining:
                    raise
        return None

    def _connect(self, url: str) -> None:
        # RabbitMQ gives up after two silent periods, so a cut-off worker's messages are free before its lease ends.
        heartbeat = max(2, min(10, int(self._broker.lease / 3)))
        tls = tls_options(self._broker.address)
        client = kombu.Connection(url, ssl=tls or False, connect_timeout=TIMEOUT, heartbeat=heartbeat)
        self._amqp = client.transport.establish_connection()
        self._amqp.sock.settimeout(TIMEOUT)
        self._amqp.on_inbound_frame = partial(_take_frame, self._amqp.on_inbound_frame)
        self._amqp.on_blocked = lambda _: setattr(self, "blocked", True)
        self._amqp.on_unblocked = lambda: setattr(self, "blocked", False)
        self._channel, self._declarer = self._amqp.channel(), self._amqp.channel()
        self._channel.auto_decode = False
        self._channel.confirm_select()
        self._channel.events["basic_ack"].add(self._confirmed)
        self._channel.events["basic_nack"].add(_refused)
        self._channel.exchange_declare(NEWS, "fanout", durable=True, auto_delete=False)
        self._channel.exchange_declare("celeryev", "topic", durable=True, auto_delete=False)

    @contextmanager
    def channel(self) -> Iterator[Any]:
        try:
            yield self._channel
        except _ERRORS as error:
            explanation = self._explain(error)
            self.drop()
            raise explanation from None

    def pump(self) -> None:
        """Deal with whatever has arrived, and keep the heartbeat."""
        with self.channel():
            socket = self._amqp.sock
            poller = select.poll()
            poller.register(socket, select.POLLIN)
            while poller.poll(0) or (isinstance(socket, ssl.SSLSocket) and socket.pending()):
                self._amqp.blocking_read()
            self._amqp.heartbeat_tick()

    def prepare(self, queue: str) -> str | None:
        """Make sure that a queue exists and is this team's. Returns why it cannot be used, if it cannot."""
        if queue in self._declared:
            return None
        where = f"the queue {quote(queue)} on {self._broker.address}"
        if len(queue.encode()) > _MAX_NAME_BYTES:
            return f"{where} cannot be used: RabbitMQ allows a name of {_MAX_NAME_BYTES} bytes. Choose a shorter one."
        found = self._mark_as_ours(queue)
        if isinstance(found, amqp.PreconditionFailed):
            return (
                f"{where} is in use by another team or the global scope. Teams must not share a queue: give each its "
                f"own virtual host or its own queue names. To hand it over, delete {set_aside_queue(queue)!r}."
            )
        # One that exists is used as it is, whatever its type and arguments.
        if isinstance(found, int) and self.depth(queue) is None:
            found = self.declare(queue, {"x-max-priority": TOP_PRIORITY} if self._broker.priorities else {})
        if not isinstance(found, int):
            return f"{where} cannot be used: {found.reply_text}. Choose another name, or grant access to it."
        self._declared.add(queue)
        return None

    def _mark_as_ours(self, queue: str) -> Any:
        # RabbitMQ refuses a declaration whose arguments differ from the first. No such exchange ever exists.
        mark = {"x-dead-letter-exchange": f"shunter.team.{self._broker.team or ''}", "x-max-length": _MAX_SET_ASIDE}
        return self.declare(set_aside_queue(queue), mark)

    def count_set_aside(self, queue: str) -> int:
        """None of another team's."""
        found = self.depth(set_aside_queue(queue)) and self._mark_as_ours(queue)
        return found if isinstance(found, int) else 0

    def depth(self, queue: str) -> int | None:
        """How many messages wait on it. None: there is no such queue."""
        found = self.declare(queue, None) if len(queue.encode()) <= 255 else None
        if isinstance(found, int):
            return found
        self._declared.discard(queue)
        return None

    def declare(self, queue: str, arguments: dict[str, Any] | None) -> Any:
        """Its depth, or RabbitMQ's refusal. With no `arguments`, it is only looked for."""
        with self.channel():
            try:
                return self._declarer.queue_declare(
                    queue, passive=arguments is None, durable=True, auto_delete=False, arguments=arguments
                ).message_count
            except amqp.ChannelError as error:
                if error.method_sig != amqp.spec.Queue.Declare:
                    raise
                return error

    def deliver(self, messages: Sequence[tuple[str, Any]]) -> None:
        """Put each on its queue, and wait until RabbitMQ has them all on disk."""
        with self.channel():
            for queue, message in messages:
                message.properties |= {"delivery_mode": 2, "expiration": str(int(self._broker.retention * 1000))}
                self._unconfirmed.add(self._published + 1)
                self._publish(message, routing_key=queue, mandatory=True)
            while self._unconfirmed:
                self._amqp.drain_events(timeout=_CONFIRM_TIMEOUT)

    def broadcast(self, events: list[Event], bulletin: Bulletin | None = None) -> None:
        """Nothing depends on these, so they are not waited for."""
        with self.channel():
            if bulletin and not self.blocked:
                self._publish(json_message(msgspec.json.encode(bulletin)), exchange=NEWS)
            if events and not self.blocked:
                self._publish(json_message(msgspec.json.encode(events)), exchange="celeryev", routing_key="task.multi")

    def _publish(self, message: Any, **where: Any) -> None:
        self._published += 1
        self._channel.basic_publish(message, **where)

    def _confirmed(self, number: int, and_earlier: bool) -> None:
        self._unconfirmed -= {each for each in self._unconfirmed if each <= number} if and_earlier else {number}

    def _explain(self, error: Exception) -> BrokerError:
        address = self._broker.address
        cause = urls.without_passwords(str(getattr(error, "reply_text", None) or error), address.url).rstrip(".")
        if self.blocked:
            cause, advice = "it takes no messages while it is short of memory or disk", "See its alarms."
        elif about_tls := tls_advice(address.tls, cause):
            advice = about_tls
        elif isinstance(error, amqp.AccessRefused | amqp.NotAllowed):
            advice = "Check the user, password and virtual host in the URL, and that user's permissions."
        elif "acknowledgement" in cause:
            advice = "That is its consumer_timeout, which restarts no task."
        else:
            advice = "Check that it is running and that the address is right."
        return BrokerError(f"cannot use RabbitMQ at {address}: {cause or type(error).__name__}. {advice}")

    def close(self) -> None:
        """Wait until RabbitMQ has dealt with all that was sent."""
        if self._amqp and not self.blocked:
            with suppress(*_ERRORS):
                self._amqp.close()
        self.drop()

    def drop(self) -> None:
        if self._amqp:
            if self._amqp.connected:
                self._amqp.sock.settimeout(0)  # Or TLS would wait for a silent peer's goodbye.
            self._amqp.collect()
        self._amqp = self._channel = self._declarer = None
        self._declared, self._unconfirmed, self._published, self.blocked = set(), set(), 0, False


def json_message(body: bytes, **properties: Any) -> Any:
    return amqp.Message(body, content_type="application/json", content_encoding="utf-8", **properties)


def _take_frame(take: Callable[[tuple[int, int, bytes]], bool], frame: tuple[int, int, bytes]) -> bool:
    """py-amqp raises on some headers, such as a time in milliseconds. Without any, the message can be set aside."""
    try:
        return take(frame)
    except ValueError, ArithmeticError, RecursionError, struct.error, amqp.FrameSyntaxError:
        kind, channel, payload = frame
        if kind != _HEADER_FRAME:
            raise
        class_and_size, no_properties = payload[:12], bytes(2)
        return take((kind, channel, class_and_size + no_properties))


def _refused(number: int, and_earlier: bool) -> None:
    raise amqp.MessageNacked("it refused a message, as it does when a queue is at its length limit")
