"""A reader's requests for messages that need no credit. They are served one in each commit."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker.queues.state import ChannelState
from redmq_server.store.ops import Position, ReaderOp
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import new_future, resolve


class Poll(NamedTuple):
    """For the next `limit` messages, or the one at `position`."""

    limit: int
    position: Position | None = None
    unpaced: bool = False


class Polls(deque[tuple[Poll, asyncio.Future[Any]]]):
    def __init__(self, channel: ChannelState, join_commit: Callable[[], None], timeout: RedisTimeout) -> None:
        super().__init__()
        self._channel = channel
        self._join_commit = join_commit
        self._timeout = timeout
        # Why the reader can be given nothing more.
        self.error: RedMQError | None = None

    async def ask(self, poll: Poll) -> list[tuple[int, bytes]]:
        while not self.error:
            over = refill if (refill := self._channel.refill) and refill.done() else None
            self.append((poll, answer := new_future()))
            self._join_commit()
            try:
                taken: list[tuple[int, bytes]] = await self._timeout.wait(answer)
            finally:
                answer.cancel()
            if taken or (refill := self._channel.refill) is None or refill is over:
                return taken
            # The channel is not empty: its next message is on its way back from the archive.
            await asyncio.shield(refill)
        raise self.error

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

    def fail(self, error: RedMQError) -> None:
        self.error = error
        resolve([answer for _, answer in self], error)
