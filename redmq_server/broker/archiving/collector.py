"""Comparing the archive's files with what Redis needs: orphans are deleted, and missing segments are named.

Any broker may do it at any time. lua/segments.lua shows why a file that Redis does not know can never be needed,
and store/archive/numbering.py what is kept all the same if Redis has gone back to older data.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from redmq_client.protocol.errors import RedMQError
from redmq_server.clock import Clock
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys
from redmq_server.store.archive import Archive, BadSegment, index, segment
from redmq_server.store.redis import Link
from redmq_server.tasks import Tasks
from redmq_server.topology.sync import Topology

log = logging.getLogger(__name__)

ROUND_SECONDS = 300.0
# How often it looks for a request to give up a segment, and at the numbers that other brokers have come to.
REQUEST_SECONDS = 3.0
# After a round it rests for this long, and for many times as long as the round took.
REST_SECONDS, REST_TIMES = 1.0, 10
# A living broker's claim is cancelled at this age. That is always safe, and costs at most the one move.
CLAIM_MILLISECONDS = 120_000

# Drops a segment from its queue, and says what that has cost.
GiveUp = Callable[[ChannelRecord, str], Awaitable[str]]


class Collector:
    def __init__(
        self,
        link: Link,
        archive: Archive,
        topology: Topology,
        lease: LeaseKeeper,
        give_up: GiveUp,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._link = link
        self._archive = archive
        self._topology = topology
        self._lease = lease
        self._tasks = tasks
        self._clock = clock
        self._wanted = asyncio.Event()
        self._drop = give_up
        for signal in (archive.littered, archive.found_bad, lease.departed, lease.lapsed):
            signal.connect(self._wanted.set)

    def free(self, tag: bytes) -> None:
        """A queue has been purged, wiped or drained, so whatever files it has left are probably orphans."""
        self._tasks.spawn(self._free(tag))

    async def run(self) -> None:
        while True:
            self._wanted.clear()
            started = self._clock.monotonic()
            try:
                if await self._archive.exists():
                    await self._round()
            except Exception as error:
                if not isinstance(error, RedMQError):
                    log.exception("The archive could not be checked")
                self._wanted.set()
            await self._clock.sleep(min(60.0, max(REST_SECONDS, REST_TIMES * (self._clock.monotonic() - started))))
            with contextlib.suppress(TimeoutError, RedMQError):
                await self._clock.wait_for(self._wait_for_reason(), ROUND_SECONDS)

    async def _wait_for_reason(self) -> None:
        while not (self._wanted.is_set() or self._archive.bad):
            if self._archive.joined:
                await self._archive.compare()
                if (await index.control(self._link)).to_give_up:
                    return
            with contextlib.suppress(TimeoutError):
                await self._clock.wait_for(self._wanted.wait(), REQUEST_SECONDS)

    async def _free(self, tag: bytes) -> None:
        try:
            await self._delete_orphans(tag, [*await self._archive.list(segment.folder_of(tag))])
        except RedMQError:
            self._wanted.set()

    async def _round(self) -> None:
        # Redis is asked before the files are listed, and again before anything is concluded.
        channels = await self._channels()
        known = await index.read_segments(self._link, [*channels])
        control = await index.control(self._link)
        files = await self._archive.list()
        # Whoever could not read may have given up. One that has not raises the alarm again.
        self._archive.recover("read")
        needed = {name: (tag, size) for tag, sizes in known.items() for name, size in sizes.items() if size > 0}
        for name in self._archive.bad.keys() - needed.keys():
            self._archive.report(name, None)
        for tag, sizes in known.items():
            await self._check(channels[tag], tag, {name: size for name, size in sizes.items() if size > 0}, files)
            await self._cancel_claims(tag, {name: -score for name, score in sizes.items() if score < 0}, control.now)
        for name in control.to_give_up:
            outcome = await self._give_up(channels[needed[name][0]], name) if name in needed else "no channel needs it"
            await index.control(self._link, put={index.GIVE_UP + name: outcome})
        unknown: dict[str, list[str]] = {}
        for name in files.keys() - needed.keys():
            unknown.setdefault(name.partition("/")[0], []).append(name)
        if unknown:
            tags = {segment.folder_of(tag): tag for tag in await self._channels()}
            for folder, names in unknown.items():
                await self._delete_orphans(tags.get(folder), names)

    async def _channels(self) -> dict[bytes, ChannelRecord]:
        await self._topology.sync()
        records = [record for vhost in self._topology.cache.vhosts.values() for record in vhost.channels.values()]
        return {keys.tag(record.vhost, record.name): record for record in records}

    async def _check(self, record: ChannelRecord, tag: bytes, sizes: dict[str, int], files: dict[str, int]) -> None:
        errors: dict[str, BadSegment] = {}
        for name, size in sizes.items():
            if name not in files:
                errors[name] = BadSegment(f"segment {name} is missing")
            elif files[name] != size or name in self._archive.bad:
                try:
                    await self._archive.read(name)
                except BadSegment as error:
                    errors[name] = error
        for name, size in (await index.look_up(self._link, tag, [*errors])).items():
            if size:
                self._archive.report(name, errors[name], f"{record.name!r} in {record.vhost!r}")

    async def _cancel_claims(self, tag: bytes, claims: dict[str, int], now: int) -> None:
        dead = await self._lease.find_dead(set(map(segment.writer_of, claims)))
        for name, time in claims.items():
            if segment.writer_of(name) in dead or abs(now - time) > CLAIM_MILLISECONDS:
                await self._archive.abandon(tag, name)

    async def _delete_orphans(self, tag: bytes | None, names: list[str]) -> None:
        """With no `tag`, their queue has been deleted."""
        sizes = await index.look_up(self._link, tag, names) if tag else {}
        if orphans := [name for name in names if not sizes.get(name)]:
            # A Redis that has just been emptied needs nothing, and its backup may.
            await self._archive.prepare("tidy", again=True)
            await self._archive.discard(orphans)

    async def _give_up(self, record: ChannelRecord, name: str) -> str:
        """Returns the answer for whoever asked."""
        with contextlib.suppress(BadSegment):
            await self._archive.read(name)
            return "it can be read"
        cost = await self._drop(record, name)
        log.warning("Segment %s has been given up: %s", name, cost)
        await self._archive.abandon(keys.tag(record.vhost, record.name), name)
        return index.GIVEN_UP + cost
