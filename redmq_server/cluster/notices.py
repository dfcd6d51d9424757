"""Sending notices to other brokers, and handing theirs to the parts that want them."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from redmq_server.cluster.pubsub import PubSub
from redmq_server.store import keys, notices
from redmq_server.store.redis import Link
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Tasks

N = TypeVar("N", bound=notices.Notice)

EVERYONE = ""
# How late Redis may be before it counts as away.
AWAY_SECONDS = 2.0


class Notices:
    def __init__(self, link: Link, node: str, pubsub: PubSub, timeout: RedisTimeout, tasks: Tasks) -> None:
        self._link = link
        self._pubsub = pubsub
        self._timeout = timeout
        self._tasks = tasks
        self._inboxes = [keys.inbox(link.database, each).encode() for each in (EVERYONE, node)]
        self._handlers: dict[type, Callable[[Any], object]] = {}

    @property
    def redis_answers(self) -> bool:
        if self._link.sharded:
            # A shard that fails concerns only its own channels, unless it has the leases and the topology.
            return not self._timeout.is_lease_overdue(AWAY_SECONDS)
        return self._link.reachable and not self._timeout.is_overdue(AWAY_SECONDS)

    async def start(self) -> None:
        for inbox in self._inboxes:
            await self._timeout.run(self._pubsub.subscribe(inbox, self._hear))

    def handle(self, kind: type[N], handler: Callable[[N], object]) -> None:
        self._handlers[kind] = handler

    def send(self, node: str, notice: notices.Notice) -> None:
        """Tell one broker, or `EVERYONE`, this one included. While Redis is away, notices would only pile up."""
        if self.redis_answers:
            self._tasks.spawn(notices.notify(self._link, node, notice))

    def _hear(self, payload: bytes) -> None:
        try:
            notice = notices.decode(payload)
        except msgspec.DecodeError:
            # Another release may have notices that this one does not know.
            return
        self._handlers[type(notice)](notice)
