"""Removing a deleted channel's keys. It goes through the commit loop, so no earlier send can land after it."""

import asyncio
from collections.abc import Iterable
from typing import Any

from redmq_client.protocol.errors import Unavailable
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.model.records import ChannelRecord, TombstoneRecord
from redmq_server.store.commit import Planned
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import ALL_LISTS, ReaderOp, WipeOp
from redmq_server.store.redis import Link
from redmq_server.store.results import QueueResult
from redmq_server.store.streams.keys import of_stream
from redmq_server.tasks import Signal, ignore_failure, new_future, resolve

READERS_PER_WIPE = 1000


class Wiper:
    def __init__(self, link: Link, pending: PendingWork) -> None:
        self._link = link
        self._pending = pending
        # The queue with this tag has left files in the archive.
        self.freed: Signal[bytes] = Signal()

    def wipe(self, records: Iterable[ChannelRecord | TombstoneRecord]) -> asyncio.Future[Any]:
        """It starts at once, whether or not anyone waits."""
        # A tombstone does not say what kind it was, and a stream has every key that a plain channel has.
        wipes = [
            _Wipe(of_stream(self._link, each.vhost, each.name), each.generation, self._pending, self.freed)
            for each in records
        ]
        done = asyncio.gather(*(wipe.done for wipe in wipes))
        done.add_done_callback(ignore_failure)
        return done


class _Wipe:
    staged_bytes = 0

    def __init__(self, keys: QueueKeys, generation: int, pending: PendingWork, freed: Signal[bytes]) -> None:
        self._freed = freed
        self._generation = generation
        self._pending = pending
        self._readers: list[str] = []
        self.keys = keys
        self.done = new_future()
        pending.include(self)

    def plan(self) -> Planned:
        readers = [ReaderOp(each, 0, 0, lists=ALL_LISTS) for each in self._readers[:READERS_PER_WIPE]]
        return Planned(self.keys, WipeOp(self._generation, readers or None), [])

    def finish(self, result: QueueResult) -> None:
        if result.frees_segments:
            self._freed.emit(self.keys.tag)
        self._readers = result.unwiped
        if self._readers:
            self._pending.include(self)
        else:
            resolve([self.done], Unavailable(f"Redis refused a deletion: {result.error}") if result.error else None)
