"""Keeping the history of rates, and reading it.

A broker samples on a beat of its lease, so it needs no timer, and only the channels that it has committed to since the
last time, so that no message pays. It writes only what has changed, and an idle broker nothing.
"""

import asyncio
import contextlib
import logging
import math
import random

from redmq_client.protocol.errors import RedMQError, Unavailable
from redmq_server.broker.queues.table import Queues
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.cluster.rpc import Method, Rpc
from redmq_server.model import history as model
from redmq_server.model.history import LONGEST_SAMPLE_SECONDS, SAMPLE_SECONDS, Counts, Figures, Past, Sample
from redmq_server.model.records import ChannelRecord
from redmq_server.model.stats import Counters
from redmq_server.store import history, keys
from redmq_server.store.browse import STATS_PAGE, read_stats
from redmq_server.store.leases import Lease
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Tasks
from redmq_server.topology.cache import TopologyCache

log = logging.getLogger(__name__)

COUNTS: Method[None, Counts] = Method("counts", type(None), Counts, seconds=1.5)
# A sample of more busy channels than this is followed by a longer rest, which bounds its share of Redis's time.
CHANNELS_PER_INTERVAL = 500
MAX_CHANNELS = 10_000
MAX_OUTAGES = 100


class History:
    def __init__(
        self,
        link: Link,
        node: str,
        cache: TopologyCache,
        queues: Queues,
        counters: Counters,
        lease: LeaseKeeper,
        rpc: Rpc,
        timeout: RedisTimeout,
        redis_clock: RedisClock,
        tasks: Tasks,
        beat_seconds: float,
    ) -> None:
        self._link = link
        self._node = node
        self._cache = cache
        self._queues = queues
        self._counters = counters
        self._lease = lease
        self._rpc = rpc
        self._timeout = timeout
        self._redis_clock = redis_clock
        self._tasks = tasks
        self._longest_silence = max(SAMPLE_SECONDS, 3 * beat_seconds)
        self._sampling: asyncio.Task[None] | None = None
        # When it began to serve, when it last heard from Redis, and when the next sample starts and is due.
        self._started = self._heard = self._since = self._due = 0.0
        # The brokers that it found, until it is known whether any of them was serving.
        self._found: dict[str, Lease] | None = None
        self._outages: list[tuple[float, float]] = []
        # As they were last sampled: this broker's counts, and each queue's last result.
        self._counts: Counts = {}
        self._results: dict[object, object] = {}
        self._last_old_generation = 0
        rpc.serve(COUNTS, self._own_counts)

    def start(self) -> None:
        self._started = self._heard = self._since = self._now()
        self._found = {node: lease for node, lease in self._lease.leases.items() if node != self._node}
        generations = (record.generation for vhost in self._cache.vhosts.values() for record in vhost.channels.values())
        self._last_old_generation = max(generations, default=0)
        self._lease.renewed.connect(self._on_beat)

    async def close(self) -> None:
        """Mark the end of this broker's service, from which the next to start will count an outage."""
        if self._started:
            self._due = math.inf
            with contextlib.suppress(Unavailable):
                await self._timeout.run(self._write(Sample(self._node, self._since, self._now())))

    async def read(self, seconds: float, *, counts: bool) -> Past:
        """The last `seconds`. The trends of exchanges and brokers need `counts`, for which every broker is asked."""
        live = await self._rpc.call_all(COUNTS, None) if counts else {}
        since = self._now() - seconds - LONGEST_SAMPLE_SECONDS - SAMPLE_SECONDS
        trimmed, samples = await self._timeout.run(history.read_samples(self._link, since))
        return Past(self._now(), trimmed, samples, live)

    def _now(self) -> float:
        return self._redis_clock.now() / 1000

    async def _own_counts(self, _: None) -> Counts:
        return model.counts_of(self._counters)

    def _on_beat(self, _: bytes) -> None:
        now = self._now()
        if abs(now - self._heard) > self._longest_silence:
            self._outages = [*self._outages[-MAX_OUTAGES:], (min(self._heard, now), now)]
            self._since, self._due = now, min(self._due, now)
        self._heard = now
        self._judge_start()
        if now >= self._due and (self._sampling is None or self._sampling.done()):
            self._sampling = self._tasks.spawn(self._sample(now))

    def _judge_start(self) -> None:
        """Its start ended an outage, unless a broker that it found turns out to be alive."""
        if self._found is None:
            return
        left = {node: lease for node, lease in self._lease.leases.items() if node in self._found}
        if not left:
            self._outages.append((0, self._started))
        if not left or any(lease != self._found[node] for node, lease in left.items()):
            self._found = None

    async def _sample(self, now: float) -> None:
        sample, busy = Sample(self._node, self._since, now), self._take_busy_channels()
        rest = min(SAMPLE_SECONDS * (1 + len(busy) // CHANNELS_PER_INTERVAL), LONGEST_SAMPLE_SECONDS)
        self._since, self._due = now, now - now % SAMPLE_SECONDS + rest
        try:
            for at in range(0, len(busy), STATS_PAGE):
                sample.channels |= await self._changes_of(busy[at : at + STATS_PAGE])
            await self._write(sample, unless_empty=True)
        except RedMQError as error:
            # The next sample has what this one would have had.
            log.debug("A sample of rates was not stored: %s", error)

    def _take_busy_channels(self) -> list[ChannelRecord]:
        queues, results = self._queues.of_any_kind(), self._results
        busy = [queue for queue in queues if results.get(queue) is not queue.state.last]
        if len(busy) > MAX_CHANNELS:
            busy = random.sample(busy, MAX_CHANNELS)
        results.update((queue, queue.state.last) for queue in busy)
        if len(results) > len(queues):
            self._results = {queue: results[queue] for queue in queues if queue in results}
        return [queue.record for queue in busy]

    async def _changes_of(self, records: list[ChannelRecord]) -> dict[int, tuple[Figures, Figures]]:
        tags = [keys.tag(record.vhost, record.name) for record in records]
        figures = dict(zip(tags, map(model.channel_figures, await read_stats(self._link, tags)), strict=True))
        earlier = await history.swap_figures(self._link, figures)
        changes: dict[int, tuple[Figures, Figures]] = {}
        for record, (tag, after) in zip(records, figures.items(), strict=True):
            # An old channel that was never sampled has counted for who knows how long.
            is_new = record.generation > self._last_old_generation
            before = earlier.get(tag, [0] * len(after) if is_new else after)
            if before != after:
                changes[model.channel_key(record)] = before, after
        return changes

    async def _write(self, sample: Sample, *, unless_empty: bool = False) -> None:
        self._forget_deleted_exchanges()
        counts, sample.outages = model.counts_of(self._counters), list(self._outages)
        for key, after in counts.items():
            if (before := self._counts.get(key, [0] * len(after))) != after:
                sample.counts[key] = before, after
        if sample.channels or sample.counts or sample.outages or not unless_empty:
            await history.add_sample(self._link, sample)
        self._counts = counts
        self._outages = [outage for outage in self._outages if outage not in sample.outages]

    def _forget_deleted_exchanges(self) -> None:
        self._counters.exchanges = {
            vhost.name: {name: counts for name, counts in exchanges.items() if vhost.exchange(name)}
            for vhost_name, exchanges in self._counters.exchanges.items()
            if (vhost := self._cache.vhosts.get(vhost_name))
        }
