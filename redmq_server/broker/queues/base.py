"""What every kind of queue is to a commit and to a sender."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.commit.roles import COMMIT_BYTES
from redmq_server.store.commit import Planned
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import Append
from redmq_server.store.results import QueueResult, Unstored

# The places in an append of the messages that were not stored, and why.
LeftOut = list[tuple[int, Unstored]]
Answer = Callable[[LeftOut], None]

_ALL_STORED: LeftOut = []


class Queue(ABC):
    """Each kind plans its own kind of op, which has a function of its own in lua/commit.lua."""

    def __init__(self, keys: QueueKeys, pending: PendingWork) -> None:
        self.keys = keys
        self.staged_bytes = 0
        self._pending = pending
        self._staged: list[tuple[Append, list[bytes], Answer]] = []
        self._in_flight: list[tuple[Append, list[bytes], Answer]] = []

    @property
    def deletion(self) -> asyncio.Future[Any] | None:
        """Its deletion, while this broker is at that."""
        return None

    def touch(self) -> None:
        """Take part in the next commit."""
        self._pending.include(self)

    def add(self, append: Append, elements: list[bytes], answer: Answer) -> None:
        """Store these messages in the next commit, and then call `answer`."""
        if not self._staged:
            self.touch()
        self._staged.append((append, elements, answer))
        self.staged_bytes += append.bytes + 1

    @abstractmethod
    def plan(self) -> Planned | None:
        """Its op for the next commit."""

    @abstractmethod
    def finish(self, result: QueueResult) -> None:
        """Take in the result of that op."""

    def _take_appends(self) -> tuple[list[Append], list[list[bytes]]]:
        """Those for the next op. More than one commit's worth gathers only while a shard is away."""
        count = len(self._staged)
        if self.staged_bytes > 2 * COMMIT_BYTES:
            count = size = 0
            while count < len(self._staged) and size <= 2 * COMMIT_BYTES:
                count, size = count + 1, size + self._staged[count][0].bytes
        self._in_flight, self._staged = self._staged[:count], self._staged[count:]
        self.staged_bytes = sum(append.bytes + 1 for append, _, _ in self._staged)
        if self._staged:
            self.touch()
        return [append for append, _, _ in self._in_flight], [elements for _, elements, _ in self._in_flight]

    def _answer_appends(self, unstored: list[tuple[int, int, Unstored]] | Unstored) -> None:
        """With one reason alone, none of the messages was stored."""
        in_flight, self._in_flight = self._in_flight, []
        left_out: dict[int, LeftOut] = {}
        if isinstance(unstored, Unstored):
            left_out = {i: [(at, unstored) for at in range(each[0].count)] for i, each in enumerate(in_flight)}
        else:
            for index, at, why in unstored:
                left_out.setdefault(index, []).append((at, why))
        for index, (_, _, answer) in enumerate(in_flight):
            answer(left_out.get(index, _ALL_STORED))
