"""Sends that have no outcome yet.

Each send has a number, which it keeps when it is sent again on a new connection. The broker remembers outcomes
by that number, so a repeat is answered and not stored twice.
"""

from collections import deque
from typing import Any

from redmq_client.core.clock import FOREVER, Clock
from redmq_client.core.operation import Driver, Op, Wait
from redmq_client.core.status import Status
from redmq_client.core.writer import Writer
from redmq_client.outgoing import Address, Receipt, SendOptions, make_send, read_outcome
from redmq_client.protocol.envelope import Send, message_id
from redmq_client.protocol.errors import RedMQError
from redmq_client.protocol.wire import Failure, Outcome, Welcome, encode, pack

# Below the point at which the broker stops reading the connection, so that acks get through while sends are stuck.
_WINDOW_SENDS = 4000
_WINDOW_BYTES = 24 * 2**20


class Batch:
    __slots__ = ("count", "first", "outcomes", "payload", "since")

    def __init__(self, first: int, sends: list[Send], since: float) -> None:
        self.first = first
        self.count = len(sends)
        self.payload = encode(sends)
        self.since = since
        self.outcomes: list[Outcome] = []


class Sender:
    def __init__(self, status: Status, writer: Writer, driver: Driver, clock: Clock) -> None:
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

    def send(self, body: Any, address: Address, channel: str | None, options: SendOptions) -> Op[Receipt]:
        batch = self.submit([make_send(body, address, channel, options, self.limits)])
        yield Wait(lambda: batch.outcomes)
        outcome = self.outcome(batch, 0)
        if isinstance(outcome, RedMQError):
            raise outcome
        return outcome

    def submit(self, sends: list[Send]) -> Batch:
        batch = Batch(self._next_number, sends, self._clock())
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
