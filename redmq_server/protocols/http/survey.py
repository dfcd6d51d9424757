"""Figures over whole virtual hosts, shared between requests."""

import asyncio
import time
from collections.abc import Iterable

from redmq_server.broker import Catalog, ChannelStatus, Gateway
from redmq_server.model.options import DEAD_SUFFIX
from redmq_server.model.records import UNROUTABLE
from redmq_server.model.reports import NodeReport
from redmq_server.protocols.rabbitmq.pacing import paced

# A count that took longer than this is kept for a multiple of its time, so that watchers cannot keep Redis busy.
SLOW_SECONDS = 0.1
KEPT_TIMES = 10
LONGEST_KEPT_SECONDS = 10.0

Surveyed = list[tuple[Catalog, list[ChannelStatus]]]


class Survey:
    def __init__(self, broker: Gateway) -> None:
        self._broker = broker
        self._counts: dict[str, asyncio.Task[list[ChannelStatus]]] = {}
        self._kept_since: dict[str, float] = {}

    async def channels(self, catalog: Catalog) -> list[ChannelStatus]:
        """Every channel that the catalog's user sees. In a large virtual host the figures may be seconds old."""
        name = catalog.vhost.name
        if name not in self._counts:
            self._counts[name] = self._broker.tasks.spawn(self._count(catalog))
        statuses = await asyncio.shield(self._counts[name])
        return [status async for status in paced(statuses) if catalog.sees(status.record.name)]

    def age(self, catalog: Catalog) -> float:
        """How many seconds old the figures are that `channels` has just given."""
        now = time.monotonic()
        return now - self._kept_since.get(catalog.vhost.name, now)

    def _forget(self, name: str) -> None:
        del self._counts[name], self._kept_since[name]

    async def _count(self, catalog: Catalog) -> list[ChannelStatus]:
        started, name = time.monotonic(), catalog.vhost.name
        try:
            statuses = await catalog.status(list(catalog.vhost.channels.values()))
        except BaseException:
            del self._counts[name]
            raise
        took = time.monotonic() - started
        if took > SLOW_SECONDS and len(statuses) > 1000:
            self._kept_since[name] = started + took / 2
            self._broker.clock.call_later(min(took * KEPT_TIMES, LONGEST_KEPT_SECONDS), lambda: self._forget(name))
        else:
            del self._counts[name]
        return statuses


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
    in_flight = delayed = archived = in_streams = 0
    for status in statuses:
        name = status.record.name
        ready[name] = status.stats.ready
        in_flight += status.stats.in_flight
        delayed += status.stats.delayed
        archived += status.stats.archived
        in_streams += status.stats.ready if status.options.stream else 0
        if isinstance(status.options.dead_letter, str):
            dead.add(dead_letter_channel(status))
    return {
        "messages": sum(ready.values()) + in_flight + delayed,
        "messages_ready": sum(ready.values()),
        "messages_unacknowledged": in_flight,
        "messages_delayed": delayed,
        "messages_archived": archived,
        "messages_in_streams": in_streams,
        "messages_dead": sum(count for name, count in ready.items() if name in dead or name.endswith(DEAD_SUFFIX)),
        "messages_unroutable": ready.get(UNROUTABLE, 0),
    }


def in_flight_ages(reports: Iterable[NodeReport]) -> dict[str, dict[str, float]]:
    """By virtual host and channel, the longest that a reader has held a message. Only its broker knows."""
    ages: dict[str, dict[str, float]] = {}
    for connection in (each for report in reports for each in report.connections):
        for reader in connection.readers:
            if reader.oldest_age is not None:
                own = ages.setdefault(connection.vhost, {})
                own[reader.channel] = max(own.get(reader.channel, 0), reader.oldest_age)
    return ages
