"""A reader's requests for messages that need no credit. They are served one in each commit."""

import asyncio
from collections import deque
from typing import Any, NamedTuple

from redmq_server.store.ops import Position, ReaderOp
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import new_future, resolve


class Poll(NamedTuple):
    """For the next `limit` messages, or the one at `position`."""

    limit: int
    position: Position | None = None
    unpaced: bool = False


class Polls(deque[tuple[Poll, asyncio.Future[Any]]]):
    async def ask(self, poll: Poll, timeout: RedisTimeout) -> list[tuple[int, bytes]]:
        self.append((poll, answer := new_future()))
        try:
            taken: list[tuple[int, bytes]] = await timeout.wait(answer)
        finally:
            answer.cancel()
        return taken

    def plan(self, op: ReaderOp) -> int:
        """Add the first to `op`, and return how many messages it is for."""
        limit, op.pick, op.unpaced = self[0][0]
        return limit

    def answer(self, first_tag: int, elements: list[bytes]) -> bool:
        """Returns whether anyone was still waiting for the first."""
        _, answer = self.popleft()
        waiting = not answer.done()
        resolve([answer], list(enumerate(elements, first_tag)))
        return waiting

    def fail(self, error: Exception) -> None:
        resolve([answer for _, answer in self], error)
