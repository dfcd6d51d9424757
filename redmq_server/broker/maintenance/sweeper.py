"""Finding work that no broker is attending to.

A broker keeps timers and readers only in its memory, so when one goes, the others look over every channel. A slow
round of the same look catches lost wake-ups and whatever else slipped through. Looking writes nothing.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.queues.streams.queue import StreamQueue
from redmq_server.broker.queues.table import Queues
from redmq_server.clock import Clock
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.model.arguments import is_stream
from redmq_server.model.records import BindingRecord, ChannelRecord
from redmq_server.model.stats import QueueStats
from redmq_server.store import keys
from redmq_server.store.browse import STATS_PAGE, read_stats
from redmq_server.store.redis import Link
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

SLOW_SECONDS = 3.0

Channel = tuple[Vhost, str]


class Sweeper:
    def __init__(
        self,
        link: Link,
        node: str,
        topology: Topology,
        queues: Queues,
        deleter: Deleter,
        lease: LeaseKeeper,
        has_session: Callable[[str], bool],
        has_listener: Callable[[str], bool],
        clock: Clock,
    ) -> None:
        self._link = link
        self._node = node
        self._topology = topology
        self._vhosts = topology.cache.vhosts
        self._queues = queues
        self._deleter = deleter
        self._lease = lease
        self._has_session = has_session
        self._has_listener = has_listener
        self._clock = clock
        self._wanted = asyncio.Event()
        self._slow_round: Iterator[Channel] = iter(())
        self._waiting_round: Iterator[Channel] = iter(())
        self.swept = asyncio.Event()
        lease.lapsed.connect(self.sweep_soon)
        lease.departed.connect(self.sweep_soon)
        topology.cache.policies_changed.connect(lambda _: self.sweep_soon())

    def sweep_soon(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        self._wanted.set()
        while True:
            with contextlib.suppress(TimeoutError):
                await self._clock.wait_for(self._wanted.wait(), SLOW_SECONDS)
            everything = self._wanted.is_set()
            self._wanted.clear()
            try:
                await (self._sweep_all() if everything else self._sweep_some())
                await self._deleter.clear_tombstones()
            except Exception as error:
                log.warning("A sweep will be tried again: %s", error, exc_info=not isinstance(error, RedMQError))
                await self._clock.sleep(1)
                if everything:
                    self._wanted.set()
            self.swept.set()

    async def _sweep_all(self) -> None:
        await self._topology.sync()
        channels = self._all_channels()
        while page := list(itertools.islice(channels, STATS_PAGE)):
            await self._sweep(page)
        await self._sweep_taps()

    async def _sweep_some(self) -> None:
        page = list(itertools.islice(self._slow_round, STATS_PAGE))
        waiting = list(itertools.islice(self._waiting_round, STATS_PAGE))
        if len(waiting) < STATS_PAGE:
            awaited = [queue for queue in self._queues.of_any_kind() if queue.awaited]
            self._waiting_round = iter([(queue.vhost, queue.record.name) for queue in awaited])
        if len(page) < STATS_PAGE:
            self._slow_round = self._all_channels()
            await self._sweep_taps()
        await self._sweep(list(dict.fromkeys(page + waiting)))

    def _all_channels(self) -> Iterator[Channel]:
        return ((vhost, name) for vhost in list(self._vhosts.values()) for name in list(vhost.channels))

    async def _sweep(self, page: list[Channel]) -> None:
        if not page:
            return
        counts = await read_stats(self._link, [keys.tag(vhost.name, name) for vhost, name in page], readers=True)
        dead = await self._lease.find_dead({_node(reader) for stats in counts for reader in stats.readers})
        evictions = []
        for (vhost, name), stats in zip(page, counts, strict=True):
            if name not in vhost.channels:
                continue
            if gone := [each for each in stats.readers if _node(each) in dead or self._is_stray(vhost, name, each)]:
                evictions.append(self._queues.open_any(vhost, name).evict(gone))
            elif self._needs_commit(vhost, vhost.channels[name], stats):
                self._queues.open_any(vhost, name).touch()
        await asyncio.gather(*evictions, return_exceptions=True)
        await self._release_orphans([(vhost, record) for vhost, name in page if (record := vhost.channels.get(name))])

    def _is_stray(self, vhost: Vhost, name: str, reader: str) -> bool:
        """One of this broker's that has left, and that Redis has again because a failover lost its leaving."""
        queue = self._queues.find_any(vhost.name, name)
        return _node(reader) == self._node and (queue is None or not queue.has_reader(reader))

    def _needs_commit(self, vhost: Vhost, record: ChannelRecord, stats: QueueStats) -> bool:
        if is_stream(record):
            return self._stream_needs_commit(vhost, record, stats)
        queue = self._queues.find(vhost.name, record.name)
        if stats.outbox or stats.closed or (stats.ready and queue and queue.line.with_credit):
            return True
        if stats.timed or (record.auto_delete and not stats.consumers):
            return True
        options = queue.options if queue else vhost.options(record) if record.options or vhost.policies else None
        if options is None:
            return False
        too_long = options.overflow == "drop-oldest" and (
            stats.ready > (stats.ready if options.max_length is None else options.max_length)
            or stats.bytes > (stats.bytes if options.max_bytes is None else options.max_bytes)
        )
        return too_long or (options.ttl is not None and stats.ready > 0) or options.expires is not None

    def _stream_needs_commit(self, vhost: Vhost, record: ChannelRecord, stats: QueueStats) -> bool:
        queue, options = self._queues.find_any(vhost.name, record.name), vhost.options(record)
        if stats.closed or stats.timed or (isinstance(queue, StreamQueue) and queue.may_have_missed(stats.next_offset)):
            return True
        too_old = options.retain is not None and (stats.age or 0) > options.retain
        return too_old or (options.retain_bytes is not None and stats.bytes > options.retain_bytes)

    async def _sweep_taps(self) -> None:
        taps = [(vhost, tap) for vhost in self._vhosts.values() for tap in vhost.taps.values()]
        for vhost, tap in taps:
            # A listener that closed while Redis was away has left its tap, though its connection lives on.
            if tap.owner and tap.owner.node == self._node and not self._has_listener(tap.destination):
                self._deleter.release_orphan(vhost, tap)
        await self._release_orphans(taps)

    async def _release_orphans(self, records: Sequence[tuple[Vhost, ChannelRecord | BindingRecord]]) -> None:
        owned = [(vhost, record, record.owner) for vhost, record in records if record.owner]
        dead = await self._lease.find_dead({owner.node for _, _, owner in owned})
        for vhost, record, owner in owned:
            if owner.node in dead or (owner.node == self._node and not self._has_session(owner.session)):
                self._deleter.release_orphan(vhost, record)


def _node(reader: str) -> str:
    return reader.rpartition(".")[0]
