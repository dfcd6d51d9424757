"""One consistent copy of a serving broker, and giving up a segment. Both go to Redis itself, not through a broker.

A backup first has the brokers stop deleting segments. It then takes Redis's snapshot, and after that copies the
archive, which so still has every segment that the snapshot needs. Any others are collected after a restore.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.service.backup_file import BackupWriter, Contents, Report, writing
from redmq_server.store.archive import BadSegment, Storage, index, open_storage, segment
from redmq_server.store.archive.identity import Marker, read_marker
from redmq_server.store.redis import Link, connect
from redmq_server.store.redis.connection import LinkError, dial
from redmq_server.store.redis.snapshot import pack, snapshot
from redmq_server.store.redis.startup import DEPLOYMENTS
from redmq_server.store.redis.url import Address, RedisUrl, parse_url

# Brokers delete segments again this long after a backup has died.
HOLD_SECONDS, RENEW_SECONDS = 60, 5.0
ANSWER_SECONDS = 90.0
PIECE_BYTES = 8 * 2**20


class Hold:
    """Keeps the brokers from deleting segments."""

    def __init__(self, link: Link, clock: Clock) -> None:
        self._link = link
        self._clock = clock
        self._until: int | None = None
        self._unbroken = True
        self.field = index.BACKUP + secrets.token_hex(6)

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        await self._renew()
        renewing = asyncio.create_task(self._keep())
        try:
            yield
            await self._renew()
            if not self._unbroken:
                raise StartupError("The backup was held up for so long that segments may have gone: take it again.")
        finally:
            renewing.cancel()
            with contextlib.suppress(TimeoutError):
                await self._clock.wait_for(index.control(self._link, put={self.field: ""}), RENEW_SECONDS)

    async def _keep(self) -> None:
        while True:
            await self._clock.sleep(RENEW_SECONDS)
            await self._renew()

    async def _renew(self) -> None:
        before = await _control(self._link, self._clock)
        until = before.now + HOLD_SECONDS * 1000
        # Those of backups that died go too.
        ended = {name: "" for name in before.holds if int(before.fields[name]) < before.now}
        after = await _control(self._link, self._clock, {**ended, self.field: str(until)})
        self._unbroken &= self._until is None or (self.field in before.fields and after.now < self._until)
        self._until = until


async def back_up(path: Path, redis_url: str, archive: str | None, report: Report, clock: Clock) -> Contents:
    """`archive` is where the archive is, if not where the first broker found it."""
    url = parse_url(redis_url)
    if url.kind == "cluster":
        raise StartupError(
            "The shards of a Cluster have no snapshot of one moment while brokers serve. "
            "Stop the brokers, and then back up each shard and copy the archive."
        )
    link = await connect(redis_url, allow_volatile=True)
    try:
        with writing(path) as writer:
            async with (hold := Hold(link, clock)).kept():
                address = await _primary(url, clock)
                needed = await _needed(link, url, address, clock)
                await _copy_snapshot(writer, url, address, report, clock)
                # Redis replays what follows a snapshot in its file. The private Redis has RedMQ in database 0.
                last = pack("SWAPDB", str(url.database), "0") + pack("HDEL", index.CONTROL.decode(), hold.field)
                writer.add_to_snapshot(last)
                needed |= await _needed(link, url, address, clock)
                if "archive" in (agreed := (await _control(link, clock)).fields):
                    storage = open_storage(archive or agreed["where"])
                    await _copy_archive(writer, storage, agreed["archive"], needed, report)
                else:
                    # The group may have an archive by the time that the copy is restored.
                    writer.add_to_snapshot(pack("HDEL", index.CONTROL.decode(), "group"))
        return writer.contents
    except LinkError as error:
        raise StartupError(f"Cannot back up Redis at {url}: {error}.") from None
    finally:
        await link.close()


async def give_up(redis_url: str, name: str, clock: Clock) -> str:
    """Have a broker drop a segment that cannot be read. Returns what that has cost."""
    if not segment.NAME.fullmatch(name):
        raise StartupError(f"{name!r} is not the name of a segment. Give it as the alarm or the log does.")
    link, field = await connect(redis_url, allow_volatile=True), index.GIVE_UP + name
    try:
        deadline, answer = clock.monotonic() + ANSWER_SECONDS, index.ASKED
        await _control(link, clock, {field: answer})
        try:
            while answer == index.ASKED and clock.monotonic() < deadline:
                await clock.sleep(0.1)
                answer = (await _control(link, clock)).fields.get(field, "the request was withdrawn")
        finally:
            await _control(link, clock, {field: ""})
    finally:
        await link.close()
    if not answer.startswith(index.GIVEN_UP):
        raise StartupError(
            f"Segment {name} was not given up: {'no broker answered' if answer == index.ASKED else answer}."
        )
    return answer.removeprefix(index.GIVEN_UP)


async def _control(link: Link, clock: Clock, put: dict[str, str] | None = None) -> index.Control:
    try:
        return await clock.wait_for(index.control(link, put=put), HOLD_SECONDS)
    except TimeoutError:
        raise StartupError(f"Redis at {link.description} has not answered for {HOLD_SECONDS} s.") from None


async def _primary(url: RedisUrl, clock: Clock) -> Address:
    with contextlib.closing(DEPLOYMENTS[url.kind](url, clock)) as deployment:
        await deployment.refresh()
        return next(iter(deployment.primaries))


async def _needed(link: Link, url: RedisUrl, address: Address, clock: Clock) -> set[str]:
    prefix, tags, cursor = index.segments_key(b""), set[bytes](), b""
    with contextlib.closing(await dial(address, url.tls, url.login, clock, url.database)) as connection:
        while cursor != b"0":
            if not isinstance(
                reply := await connection.ask("SCAN", cursor or 0, "MATCH", prefix + b"*", "COUNT", 1000), list
            ):
                raise LinkError(f"Redis refused SCAN: {reply}")
            cursor, found = reply
            tags.update(key.removeprefix(prefix) for key in found)
    try:
        known = await clock.wait_for(index.read_segments(link, [*tags]), HOLD_SECONDS)
    except TimeoutError:
        raise LinkError(f"no answer for {HOLD_SECONDS} s") from None
    return {name for sizes in known.values() for name, size in sizes.items() if size > 0}


async def _copy_snapshot(writer: BackupWriter, url: RedisUrl, address: Address, report: Report, clock: Clock) -> None:
    piece, done = bytearray(), 0
    async for data in snapshot(url, address, clock):
        piece += data
        done += len(data)
        report(f"Copying Redis: {done / 2**20:,.0f} MiB", 0, None)
        if len(piece) >= PIECE_BYTES:
            await asyncio.to_thread(writer.add_to_snapshot, bytes(piece))
            piece.clear()
    writer.add_to_snapshot(bytes(piece))


async def _copy_archive(
    writer: BackupWriter, storage: Storage, identity: str, needed: set[str], report: Report
) -> None:
    def fetch(name: str) -> bytes | BadSegment:
        try:
            segment.unseal(name, data := storage.get(name))
        except FileNotFoundError:
            return BadSegment(f"segment {name} is missing")
        except BadSegment as error:
            return error
        return data

    with _reading(storage):
        marker = await asyncio.to_thread(read_marker, storage)
        if marker is None or marker.archive != identity:
            raise StartupError(f"The archive at {storage.description} is not this Redis's: name that with --archive.")
        listed = await asyncio.to_thread(storage.list)
    # The copy is another archive. A broker on it refuses the live one, whose newer segments it would take for orphans.
    copy, control = Marker(marker.group, secrets.token_hex(8)), index.CONTROL.decode()
    writer.add_to_snapshot(pack("HSET", control, "archive", copy.archive, "where", "archive/ in the restored folder"))
    writer.add_to_snapshot(pack("HDEL", control, "named"))
    writer.add_marker(msgspec.json.encode(copy))
    sizes = dict.fromkeys(needed, 0) | {name: size for name, size in listed.items() if segment.NAME.fullmatch(name)}
    names, done, total = sorted(sizes), 0, sum(sizes.values())
    for at in range(0, len(names), storage.parallel):
        page = names[at : at + storage.parallel]
        with _reading(storage):
            outcomes = await asyncio.gather(*(asyncio.to_thread(fetch, name) for name in page))
        for name, outcome in zip(page, outcomes, strict=True):
            if isinstance(outcome, bytes):
                await asyncio.to_thread(writer.add_segment, name, outcome)
            # Any other is being written, or is an orphan.
            elif name in needed:
                writer.contents.faults.append(str(outcome))
            done += sizes[name]
        report(f"Copying the archive: {done / 2**20:,.0f} of {total / 2**20:,.0f} MiB", done, total)


@contextlib.contextmanager
def _reading(storage: Storage) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartupError(f"Cannot read the archive at {storage.description}: {error}") from None
