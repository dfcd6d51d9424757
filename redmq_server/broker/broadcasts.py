"""Broadcasts: publishing them with a commit, and hearing them for this broker's listeners."""

import logging
from collections.abc import Callable

from redmq_server.broker.peer import tell
from redmq_server.model.options import Options
from redmq_server.store import keys
from redmq_server.store.commit import Place
from redmq_server.store.plan import Parcel, Result, Step, encode_options
from redmq_server.store.redis import Link, Subscriber

log = logging.getLogger(__name__)

Hear = Callable[[bytes], None]


class Broadcasts:
    """To a commit, all broadcasts are one channel that stores nothing but its marks against repeats."""

    def __init__(self, link: Link, subscriber: Subscriber) -> None:
        self._database = link.database
        self._subscriber = subscriber
        self._options = encode_options(Options())
        self._parcels: list[Parcel] = []
        self._hearers: dict[bytes, dict[Hear, None]] = {}
        self.place = Place(link, keys.BROADCASTS_TAG)

    def pubsub_name(self, vhost: str, name: str) -> str:
        return keys.broadcast(self._database, vhost, name)

    def add_parcel(self, parcel: Parcel) -> int:
        self._parcels.append(parcel)
        return len(self._parcels) - 1

    def plan(self) -> Step:
        parcels, self._parcels = self._parcels, []
        return Step(0, self._options, "", 0, 0, parcels=parcels)

    def finish(self, result: Result) -> None:
        if result.error:
            self._parcels = []
            log.error("A broadcast failed: %s", result.error)

    async def subscribe(self, pubsub_name: bytes, hear: Hear) -> None:
        self._hearers.setdefault(pubsub_name, {})[hear] = None
        await self._subscriber.subscribe(pubsub_name)

    def unsubscribe(self, pubsub_name: bytes, hear: Hear) -> None:
        hearers = self._hearers.get(pubsub_name, {})
        hearers.pop(hear, None)
        if not hearers and self._hearers.pop(pubsub_name, None) is not None:
            self._subscriber.unsubscribe(pubsub_name)

    def hear(self, pubsub_name: bytes, element: bytes) -> None:
        for hear in list(self._hearers.get(pubsub_name, ())):
            tell(hear, element)
