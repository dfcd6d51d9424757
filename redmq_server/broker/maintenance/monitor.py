"""Watching for trouble that no request reports: which channels fill a short Redis, and what is being discarded."""

import heapq
import itertools
import logging
import math

from redmq_client.protocol.errors import RedMQError
from redmq_server.alarms import Alarms
from redmq_server.broker.commit.capacity import Capacity, Sizes
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.table import Queues
from redmq_server.clock import Clock
from redmq_server.model.options import FAILED
from redmq_server.model.stats import Counters
from redmq_server.store import keys
from redmq_server.store.browse import STATS_PAGE, measure
from redmq_server.store.redis import Link
from redmq_server.store.results import QueueResult
from redmq_server.tasks import Tasks
from redmq_server.topology.cache import TopologyCache

log = logging.getLogger(__name__)

# Measuring rests for several times as long as it took, and at least this long.
REST_SECONDS, REST_TIMES = 0.25, 4
NAMED_CHANNELS = 5
# A small Redis with a reader can run short several times a second. The log names channels again only after this long,
# or after the shorter time if another has become the largest.
SAME_LARGEST_SECONDS, NEW_LARGEST_SECONDS = 60.0, 5.0


class Monitor:
    def __init__(
        self,
        link: Link,
        cache: TopologyCache,
        queues: Queues,
        capacity: Capacity,
        alarms: Alarms,
        counters: Counters,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._link = link
        self._cache = cache
        self._capacity = capacity
        self._alarms = alarms
        self._counters = counters
        self._tasks = tasks
        self._clock = clock
        self._measuring = False
        self._named_at = -math.inf
        self._largest: tuple[str, str] | None = None
        self._dropped = self._failed = 0
        capacity.changed.connect(self._look)
        queues.needs_care.connect(self._count_drops)

    def _look(self) -> None:
        counters, alarms = self._counters, self._alarms
        if self._capacity.is_short and not self._measuring:
            self._measuring = True
            self._tasks.spawn(self._keep_measuring())
        if counters.dropped > self._dropped:
            alarms.pulse("dropping", "Messages are being dropped, as their channels' options ask")
        if counters.failed > self._failed:
            alarms.pulse("failing", f"Sends whose senders cannot be told are failing, and wait in {FAILED!r}")
        self._dropped, self._failed = counters.dropped, counters.failed
        if self._cache.users:
            alarms.set("emptied_redis", None)

    def _count_drops(self, queue: ChannelQueue, result: QueueResult) -> None:
        if result.dropped:
            self._counters.dropped += result.dropped
            where = f"{queue.record.name!r} in virtual host {queue.vhost.name!r}"
            self._alarms.pulse("dropping", f"Channel {where} is dropping messages, as its options ask")

    async def _keep_measuring(self) -> None:
        named = False
        try:
            while self._capacity.is_short or "memory" in self._alarms.active:
                started = self._clock.monotonic()
                try:
                    sizes = await self._measure()
                except RedMQError:
                    return
                named = named or self._name_largest(sizes, started)
                self._capacity.sizes = sizes
                self._capacity.refresh()
                await self._clock.sleep(max(REST_SECONDS, REST_TIMES * (self._clock.monotonic() - started)))
        finally:
            self._capacity.sizes, self._measuring = None, False

    def _name_largest(self, sizes: Sizes, now: float) -> bool:
        """Says whether it was time to."""
        largest = max(sizes, key=sizes.__getitem__, default=None)
        if now < self._named_at + (SAME_LARGEST_SECONDS if largest == self._largest else NEW_LARGEST_SECONDS):
            return False
        self._named_at, self._largest = now, largest
        _log_largest(sizes)
        return True

    async def _measure(self) -> Sizes:
        names = iter([(vhost.name, name) for vhost in self._cache.vhosts.values() for name in vhost.channels])
        sizes: Sizes = {}
        while page := list(itertools.islice(names, STATS_PAGE)):
            measured = await measure(self._link, [keys.tag(*each) for each in page])
            sizes.update(pair for pair in zip(page, measured, strict=True) if pair[1])
        return sizes


def _log_largest(sizes: Sizes) -> None:
    largest = heapq.nlargest(NAMED_CHANNELS, sizes.items(), key=lambda item: item[1])
    named = [f"{name!r} in {vhost!r} ({size / 2**20:.1f} MiB)" for (vhost, name), size in largest]
    log.warning("The largest channels are: %s", ", ".join(named) or "none, so something else takes up the room")
