"""Sends that have no outcome yet.

Each send has a number, which it keeps when it is sent again on a new connection. The broker remembers outcomes
by that number, so a repeat is answered and not stored twice.
"""

from collections import deque
from time import monotonic

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import RedMQError
from redmq_client.protocol.wire import Failure, Outcome, encode, pack

# Below the point at which the broker stops reading the connection, so that acks get through while sends are stuck.
_WINDOW_SENDS = 4000
_WINDOW_BYTES = 24 * 2**20


class Batch:
    __slots__ = ("count", "first", "outcomes", "payload", "since")

    def __init__(self, first: int, sends: list[Send]) -> None:
        self.first = first
        self.count = len(sends)
        self.payload = encode(sends)
        self.since = monotonic()
        self.outcomes: list[Outcome] = []


class Outbox:
    def __init__(self) -> None:
        self._next_number = 1
        self._waiting: deque[Batch] = deque()
        # By first number, oldest first.
        self._written: dict[int, Batch] = {}
        self._written_sends = 0
        self._written_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._waiting or self._written)

    def add(self, sends: list[Send]) -> Batch:
        batch = Batch(self._next_number, sends)
        self._next_number += batch.count
        self._waiting.append(batch)
        return batch

    def write(self, output: bytearray) -> None:
        """Write, in order, the batches that fit in the window."""
        while self._waiting:
            batch = self._waiting[0]
            sends, size = self._written_sends + batch.count, self._written_bytes + len(batch.payload)
            if self._written and (sends > _WINDOW_SENDS or size > _WINDOW_BYTES):
                return
            self._written[batch.first] = self._waiting.popleft()
            self._written_sends, self._written_bytes = sends, size
            output += pack(b"MUXSEND", batch.first, next(iter(self._written)), batch.payload)

    def answer(self, first: int, outcomes: list[Outcome]) -> None:
        batch = self._written.pop(first)
        batch.outcomes = outcomes
        self._written_sends -= batch.count
        self._written_bytes -= len(batch.payload)

    def rewind(self) -> None:
        """The connection is gone, so what was written must be written again."""
        self._waiting.extendleft(reversed(self._written.values()))
        self._written.clear()
        self._written_sends = self._written_bytes = 0

    def give_up(self, before: float, error: RedMQError) -> None:
        """Fail the waiting batches that were added before that time."""
        while self._waiting and self._waiting[0].since < before:
            batch = self._waiting.popleft()
            batch.outcomes = [Failure.of(error)] * batch.count
