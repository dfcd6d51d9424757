"""What plain channels and streams have in common: a record in the topology, requests, a timer and a deletion."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from redmq_client.protocol.errors import NotFound
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.queues.base import Queue
from redmq_server.broker.queues.state import ChannelState, Phase
from redmq_server.clock import Clock, Timer
from redmq_server.model.options import Options
from redmq_server.model.records import ChannelRecord
from redmq_server.store import notices
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import Request, Use
from redmq_server.store.results import QueueResult
from redmq_server.tasks import new_future
from redmq_server.topology.vhost import Vhost

# Timers that are due closer together than this share a commit.
TIMER_SECONDS = 0.005


class NamedQueue(Queue):
    def __init__(
        self, vhost: Vhost, record: ChannelRecord, keys: QueueKeys, pending: PendingWork, clock: Clock
    ) -> None:
        super().__init__(keys, pending)
        self.clock = clock
        self._wake = notices.encode(notices.Wake(record.vhost, record.name)).decode()
        self.vhost = vhost
        self.state = ChannelState(record, vhost.options(record), keys, clock)
        # For the next commit, and who waits for its result and for that of the one in flight.
        self._requests: list[Request] = []
        self._asking: list[asyncio.Future[Any]] = []
        self._answering: list[asyncio.Future[Any]] = []
        self._due_timer: Timer | None = None

    @property
    def record(self) -> ChannelRecord:
        return self.state.record

    @property
    def options(self) -> Options:
        return self.state.options

    @property
    def deleted(self) -> bool:
        return self.state.phase is Phase.DELETED

    @property
    def deletion(self) -> asyncio.Future[Any] | None:
        return self.state.deletion

    @property
    @abstractmethod
    def awaited(self) -> bool:
        """Whether a reader here waits for what another broker would wake this one for."""

    @abstractmethod
    def has_reader(self, reader: str) -> bool: ...

    @abstractmethod
    def wake(self) -> None:
        """Another broker has news for this one's readers."""

    @abstractmethod
    async def evict(self, readers: Iterable[str]) -> None:
        """Free what these readers hold. Their broker's lease has ended, or this one has lost them."""

    @abstractmethod
    def close(self) -> None:
        """It has been deleted, or the broker is stopping."""

    def configure(self, record: ChannelRecord) -> None:
        """Its record, or a policy, has changed."""
        before = self.options
        self.state.record, self.state.options = record, self.vhost.options(record)
        self._use_options()
        if self.options != before:
            self._on_new_options()

    def request(self, request: Request | None = None) -> asyncio.Future[QueueResult]:
        """The result of the next op, which carries `request`."""
        self._asking.append(answer := new_future())
        if request is not None and request not in self._requests:
            self._requests.append(request)
            if not isinstance(request, Use):
                self.keys.widen()
        self.touch()
        return answer

    @abstractmethod
    def _use_options(self) -> None: ...

    def _on_new_options(self) -> None:
        self.touch()

    def _set_due(self, milliseconds: int | None) -> None:
        if self._due_timer:
            self._due_timer.cancel()
            self._due_timer = None
        if milliseconds is not None:
            self._due_timer = self.clock.call_later(max(milliseconds / 1000, TIMER_SECONDS), self.touch)

    def _gone(self) -> NotFound:
        return NotFound(f"channel {self.record.name!r} was deleted")
