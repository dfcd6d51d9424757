"""Sends that have no outcome yet.

Each send has a number, which it keeps when it is sent again on a new connection. The broker remembers outcomes
by that number, so a repeat is answered and not stored twice.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from redmq_client.core.clock import FOREVER, Clock
from redmq_client.core.operation import Driver, Op, Wait
from redmq_client.core.status import Status
from redmq_client.core.writer import Writer
from redmq_client.outgoing import Address, Receipt, SendOptions, make_send, read_outcome
from redmq_client.protocol.envelope import Extras, Send, message_id
from redmq_client.protocol.errors import Invalid, NoReply, RedMQError
from redmq_client.protocol.names import join_address
from redmq_client.protocol.wire import Failure, Outcome, Welcome, encode, pack
from redmq_client.tracing import Tracer

# Below the point at which the broker stops reading the connection, so that acks get through while sends are stuck.
_WINDOW_SENDS = 4000
_WINDOW_BYTES = 24 * 2**20


class Batch:
    __slots__ = ("count", "first", "outcomes", "payload", "request", "since")

    def __init__(self, first: int, sends: list[Send], since: float) -> None:
        self.first = first
        self.count = len(sends)
        self.payload = encode(sends)
        self.since = since
        self.outcomes: list[Outcome] = []
        # For a request: its send, and when its caller gives up.
        self.request: tuple[Send, float] | None = None


class Sender:
    """`tracer` gives None unless the program is being traced. A client outside any virtual host has not `entered`."""

    def __init__(
        self,
        status: Status,
        writer: Writer,
        driver: Driver,
        clock: Clock,
        tracer: Callable[[], Tracer | None],
        entered: bool,
    ) -> None:
        self.tracer = tracer
        self._entered = entered
        # What runs `send`, for a message that is asked to reply.
        self.driver = driver
        self.limits = Welcome(b"", 0, 0)
        self._status = status
        self._writer = writer
        self._clock = clock
        self.reset()

    def reset(self) -> None:
        self._next_number = 1
        self._waiting: deque[Batch] = deque()
        # By first number, oldest first.
        self._written: dict[int, Batch] = {}
        self._written_sends = 0
        self._written_bytes = 0

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._written)

    def require_entered(self) -> None:
        if not self._entered:
            raise Invalid("a client that was made with vhost=False can only administer")

    def send(
        self, body: Any, address: Address, channel: str | None, options: SendOptions, deadline: float | None = None
    ) -> Op[Receipt]:
        """With a `deadline` it is a request, which expires then."""
        self.require_entered()
        send = make_send(body, address, channel, options, self.limits)
        if deadline is not None:
            send.extras = replace(send.extras or Extras(), request=True)
        if not (tracer := self.tracer()):
            return (yield from self._send(send, deadline))
        with tracer.sending(send) as span:
            span.stamp([send])
            receipt = yield from self._send(send, deadline)
            span.stored(receipt.id)
        return receipt

    def post(self, send: Send) -> None:
        """Send, with nobody to hear the outcome. The caller need not hold the lock."""
        with self._writer.lock:
            self.submit([send])
            self._writer.flush()

    def submit(self, sends: list[Send], deadline: float | None = None) -> Batch:
        batch = Batch(self._next_number, sends, self._clock())
        if deadline is not None and deadline != FOREVER:
            batch.request = sends[0], deadline
        self._next_number += batch.count
        self._waiting.append(batch)
        if self._status.ready:
            self.write()
        elif failure := self._status.failure:
            self.give_up(FOREVER, failure)
        return batch

    def outcome(self, batch: Batch, index: int) -> Receipt | RedMQError:
        return read_outcome(batch.outcomes[index], message_id(self.limits.origin, batch.first + index))

    def write(self) -> None:
        """Write, in order, the batches that fit in the window."""
        while self._waiting:
            batch = self._waiting[0]
            if batch.request and not self._time_request(batch, *batch.request):
                self._waiting.popleft()
                continue
            sends, size = self._written_sends + batch.count, self._written_bytes + len(batch.payload)
            if self._written and (sends > _WINDOW_SENDS or size > _WINDOW_BYTES):
                return
            self._written[batch.first] = self._waiting.popleft()
            self._written_sends, self._written_bytes = sends, size
            self._writer.output += pack(b"MUXSEND", batch.first, next(iter(self._written)), batch.payload)

    def answer(self, first: int, outcomes: list[Outcome]) -> None:
        batch = self._written.pop(first)
        batch.outcomes = outcomes
        self._written_sends -= batch.count
        self._written_bytes -= len(batch.payload)
        self.write()

    def rewind(self) -> None:
        """The connection is gone, so what was written must be written again."""
        self._waiting.extendleft(reversed(self._written.values()))
        self._written.clear()
        self._written_sends = self._written_bytes = 0

    def give_up(self, before: float, error: RedMQError) -> None:
        """Fail the waiting batches that were submitted before that time."""
        while self._waiting and self._waiting[0].since < before:
            batch = self._waiting.popleft()
            batch.outcomes = [Failure.of(error)] * batch.count

    def _send(self, send: Send, deadline: float | None) -> Op[Receipt]:
        batch = self.submit([send], deadline)
        yield Wait(lambda: batch.outcomes, FOREVER if deadline is None else deadline)
        if not batch.outcomes:
            raise _too_late(send)
        outcome = self.outcome(batch, 0)
        if isinstance(outcome, RedMQError):
            raise outcome
        return outcome

    def _time_request(self, batch: Batch, send: Send, deadline: float) -> bool:
        """Give it the time that is left now, since it may have waited for a connection. False means that none is."""
        extras = send.extras or Extras()
        delay = extras.delay or (max(0.0, extras.at - time.time()) if extras.at else 0)
        if (left := deadline - self._clock() - delay) <= 0:
            batch.outcomes = [Failure.of(_too_late(send))]
            return False
        ttl = left if extras.ttl is None else min(left, extras.ttl)
        batch.payload = encode([replace(send, extras=replace(extras, ttl=ttl))])
        return True


def _too_late(send: Send) -> NoReply:
    return NoReply(f"the request to {join_address(send.exchange, send.key)!r} could not be delivered in time")
