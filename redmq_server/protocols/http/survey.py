"""Figures over whole virtual hosts, shared between requests, and the rates that follow from counters."""

import asyncio
import time
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from redmq_server.broker import Catalog, ChannelStatus, Gateway
from redmq_server.model.options import DEAD_SUFFIX
from redmq_server.model.records import UNROUTABLE
from redmq_server.protocols.rabbitmq.pacing import paced

# A count that took longer than this is kept for a multiple of its time, so that watchers cannot keep Redis busy.
SLOW_SECONDS = 0.1
KEPT_TIMES = 10
LONGEST_KEPT_SECONDS = 10.0
SHORTEST_RATE_SECONDS = 1.0
MAX_RATES = 5000


class Sample(NamedTuple):
    time: float
    counts: Mapping[str, int]
    rates: dict[str, float]


class Survey:
    def __init__(self, broker: Gateway) -> None:
        self._broker = broker
        self._counts: dict[str, asyncio.Task[list[ChannelStatus]]] = {}
        self._samples: dict[Hashable, Sample] = {}

    async def channels(self, catalog: Catalog) -> list[ChannelStatus]:
        """Every channel that the catalog's user sees. In a large virtual host the figures may be seconds old."""
        name = catalog.vhost.name
        if name not in self._counts:
            self._counts[name] = self._broker.tasks.spawn(self._count(catalog))
        statuses = await asyncio.shield(self._counts[name])
        return [status async for status in paced(statuses) if catalog.sees(status.record.name)]

    async def _count(self, catalog: Catalog) -> list[ChannelStatus]:
        started, name = time.monotonic(), catalog.vhost.name
        try:
            statuses = await catalog.status(list(catalog.vhost.channels.values()))
        except BaseException:
            del self._counts[name]
            raise
        took = time.monotonic() - started
        if took > SLOW_SECONDS and len(statuses) > 1000:
            asyncio.get_running_loop().call_later(min(took * KEPT_TIMES, LONGEST_KEPT_SECONDS), self._counts.pop, name)
        else:
            del self._counts[name]
        return statuses

    def rates(self, key: Hashable, counts: Mapping[str, int], started: float | None = None) -> dict[str, float]:
        """Counts a second since this was last asked for `key`, or at first since `started`. Idle, it costs nothing."""
        now, zeros = time.time(), dict.fromkeys(counts, 0)
        last = self._samples.pop(key, None) or Sample(started or now, zeros if started else counts, dict(zeros))
        if (seconds := now - last.time) >= SHORTEST_RATE_SECONDS:
            rates = {name: round(max(0, count - last.counts[name]) / seconds, 1) for name, count in counts.items()}
            last = Sample(now, counts, rates)
        self._samples[key] = last
        if len(self._samples) > MAX_RATES:
            del self._samples[next(iter(self._samples))]
        return last.rates


def dead_letter_channel(status: ChannelStatus) -> str | None:
    """Where its dead letters wait, if its options name a channel. What lies behind an exchange may be live work."""
    if isinstance(status.options.dead_letter, tuple):
        return None
    address = status.options.dead_letter_address(status.record.name)
    return address[1] if address and address[0] == "channel" else None


def totals(statuses: Iterable[ChannelStatus]) -> dict[str, int]:
    """For the channels of one virtual host, by the API's names."""
    ready: dict[str, int] = {}
    dead: set[str | None] = set()
    in_flight = delayed = 0
    for status in statuses:
        name = status.record.name
        ready[name] = status.stats.ready
        in_flight += status.stats.in_flight
        delayed += status.stats.delayed
        if isinstance(status.options.dead_letter, str):
            dead.add(dead_letter_channel(status))
    return {
        "messages": sum(ready.values()) + in_flight + delayed,
        "messages_ready": sum(ready.values()),
        "messages_unacknowledged": in_flight,
        "messages_delayed": delayed,
        "messages_dead": sum(count for name, count in ready.items() if name in dead or name.endswith(DEAD_SUFFIX)),
        "messages_unroutable": ready.get(UNROUTABLE, 0),
    }


def with_rates(counts: Mapping[str, int], rates: Mapping[str, float]) -> dict[str, object]:
    """RabbitMQ's `message_stats`."""
    return {**counts, **{f"{name}_details": {"rate": rate} for name, rate in rates.items()}}
