"""What every kind of queue is to a commit and to a sender."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import Append, QueueOp
from redmq_server.store.results import QueueResult, Unstored


class Queue(ABC):
    """Each kind plans its own kind of op, which has a function of its own in lua/commit.lua."""

    def __init__(self, keys: QueueKeys) -> None:
        self.keys = keys
        self._appends: list[Append] = []

    @property
    def deletion(self) -> asyncio.Future[Any] | None:
        """Its deletion, while this broker is at that."""
        return None

    def add(self, append: Append) -> int:
        """Store these messages in the next commit. Returns their place among the op's appends."""
        self._appends.append(append)
        return len(self._appends) - 1

    def unstored(self, result: QueueResult) -> Unstored | dict[int, list[tuple[int, Unstored]]]:
        """Why it stored nothing, or for each append that it did not store whole, the places left out and why."""
        if result.error or result.stale:
            return Unstored.FAILED
        found: dict[int, list[tuple[int, Unstored]]] = {}
        for append, at, why in result.unstored:
            found.setdefault(append, []).append((at, why))
        return found

    @abstractmethod
    def plan(self) -> QueueOp | None:
        """Its op for the next commit."""

    @abstractmethod
    def finish(self, result: QueueResult) -> None:
        """Take in the result of that op. One with an error may come with no op planned."""
