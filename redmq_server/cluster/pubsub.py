"""This broker's one subscription to Redis, shared by its notices and its listeners."""

from collections.abc import Callable

from redmq_server.store.redis import Link
from redmq_server.tasks import Signal, tell

Hear = Callable[[bytes], None]


class PubSub:
    def __init__(self, link: Link) -> None:
        self._hearers: dict[bytes, dict[Hear, None]] = {}
        # The subscription is back after a gap, in which messages may have been lost.
        self.interrupted: Signal[*tuple[()]] = Signal()
        self._subscriber = link.subscriber(self._hear, self.interrupted.emit)

    async def subscribe(self, name: bytes, hear: Hear) -> None:
        self._hearers.setdefault(name, {})[hear] = None
        await self._subscriber.subscribe(name)

    def unsubscribe(self, name: bytes, hear: Hear) -> None:
        hearers = self._hearers.get(name, {})
        hearers.pop(hear, None)
        if not hearers and self._hearers.pop(name, None) is not None:
            self._subscriber.unsubscribe(name)

    def _hear(self, name: bytes, payload: bytes) -> None:
        for hear in list(self._hearers.get(name, ())):
            tell(hear, payload)
