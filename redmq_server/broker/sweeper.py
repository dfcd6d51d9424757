"""Finding work that no broker is attending to.

A broker keeps timers and readers only in its memory, so when one goes, the others look over every channel. A slow
round of the same look catches lost wake-ups and whatever else slipped through. Looking writes nothing.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from redmq_client.protocol.errors import RedMQError
from redmq_server.model.records import BindingRecord, ChannelRecord
from redmq_server.store import keys
from redmq_server.store.browse import CENSUS_PAGE, Census, take_census
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

log = logging.getLogger(__name__)

SLOW_SECONDS = 3.0

Channel = tuple[Vhost, str]


class Sweeper:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._wanted = asyncio.Event()
        self._slow_round: Iterator[Channel] = iter(())
        self._hungry_round: Iterator[Channel] = iter(())
        self.swept = asyncio.Event()

    def sweep_soon(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        self._wanted.set()
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), SLOW_SECONDS)
            everything = self._wanted.is_set()
            self._wanted.clear()
            try:
                await (self._sweep_all() if everything else self._sweep_some())
                await self._broker.reaper.clear_graves()
            except Exception as error:
                log.warning("A sweep will be tried again: %s", error, exc_info=not isinstance(error, RedMQError))
                await asyncio.sleep(1)
                if everything:
                    self._wanted.set()
            self.swept.set()

    async def _sweep_all(self) -> None:
        await self._broker.topology.sync()
        channels = self._all_channels()
        while page := list(itertools.islice(channels, CENSUS_PAGE)):
            await self._sweep(page)
        await self._sweep_taps()

    async def _sweep_some(self) -> None:
        page = list(itertools.islice(self._slow_round, CENSUS_PAGE))
        hungry = list(itertools.islice(self._hungry_round, CENSUS_PAGE))
        if len(hungry) < CENSUS_PAGE:
            self._hungry_round = iter([(box.vhost, box.record.name) for box in self._broker.mailboxes if box.hungry])
        if len(page) < CENSUS_PAGE:
            self._slow_round = self._all_channels()
            await self._sweep_taps()
        await self._sweep(list(dict.fromkeys(page + hungry)))

    def _all_channels(self) -> Iterator[Channel]:
        return ((vhost, name) for vhost in list(self._broker.registry.vhosts.values()) for name in list(vhost.channels))

    async def _sweep(self, page: list[Channel]) -> None:
        if not page:
            return
        broker = self._broker
        counts = await take_census(broker.link, [keys.tag(vhost.name, name) for vhost, name in page], readers=True)
        dead = await broker.lease.is_dead({_node(reader) for census in counts for reader in census.readers})
        evictions = []
        for (vhost, name), census in zip(page, counts, strict=True):
            if name not in vhost.channels:
                continue
            if gone := [
                reader for reader in census.readers if _node(reader) in dead or self._is_stray(vhost, name, reader)
            ]:
                evictions.append(broker.mailboxes.open(vhost, name).evict(gone))
            elif self._needs_commit(vhost, vhost.channels[name], census):
                broker.mailboxes.open(vhost, name).touch()
        await asyncio.gather(*evictions, return_exceptions=True)
        await self._release_orphans([(vhost, record) for vhost, name in page if (record := vhost.channels.get(name))])

    def _is_stray(self, vhost: Vhost, name: str, reader: str) -> bool:
        """One of this broker's that has left, and that Redis has again because a failover lost its leaving."""
        mailbox = self._broker.mailboxes.find(vhost.name, name)
        return _node(reader) == self._broker.node and (mailbox is None or reader not in mailbox.readers)

    def _needs_commit(self, vhost: Vhost, record: ChannelRecord, census: Census) -> bool:
        mailbox = self._broker.mailboxes.find(vhost.name, record.name)
        if census.outbox or (census.ready and mailbox and mailbox.hungry):
            return True
        if census.timed or (record.auto_delete and not census.consumers):
            return True
        if not (record.options or vhost.policies):
            return False
        options = mailbox.options if mailbox else vhost.options(record)
        too_long = options.overflow == "drop-oldest" and (
            census.ready > (census.ready if options.max_length is None else options.max_length)
            or census.bytes > (census.bytes if options.max_bytes is None else options.max_bytes)
        )
        return too_long or (options.ttl is not None and census.ready > 0) or options.expires is not None

    async def _sweep_taps(self) -> None:
        broker = self._broker
        taps = [(vhost, tap) for vhost in broker.registry.vhosts.values() for tap in vhost.taps.values()]
        if not taps:
            return
        # A listener that closed while Redis was away has left its tap, though its connection lives on.
        heard = {listener.name for session in broker.sessions.values() for listener in session.listeners}
        for vhost, tap in taps:
            if tap.owner and tap.owner.node == broker.node and tap.destination not in heard:
                broker.reaper.release_orphan(vhost, tap)
        await self._release_orphans(taps)

    async def _release_orphans(self, records: Sequence[tuple[Vhost, ChannelRecord | BindingRecord]]) -> None:
        broker = self._broker
        owned = [(vhost, record, record.owner) for vhost, record in records if record.owner]
        dead = await broker.lease.is_dead({owner.node for _, _, owner in owned})
        for vhost, record, owner in owned:
            if owner.node in dead or (owner.node == broker.node and owner.session not in broker.sessions):
                broker.reaper.release_orphan(vhost, record)


def _node(reader: str) -> str:
    return reader.rpartition(".")[0]
