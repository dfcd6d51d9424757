"""Bringing a Redis from storage format 1 to format 2, as a broker starts. Nothing else knows format 1.

The format is first marked as changing, which brokers of the old release refuse. Each channel then changes in one
step, so a start that is interrupted, or several at once, only finds some channels done already. No message moves.
"""

import logging
from collections import defaultdict

from redmq_client.protocol.wording import counted
from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.model.records import ChannelRecord, TombstoneRecord
from redmq_server.store import keys, records, scripts
from redmq_server.store.calls import run_all, run_one
from redmq_server.store.redis import Link, ScriptCall

log = logging.getLogger(__name__)

OLD, CHANGING = b"1", b"1 to 2"
CHANNELS_PER_PAGE = 200
# A format 1 broker that is alive renews its lease within this long by default, even after losing its connections.
SILENT_SECONDS = 3.0
PROGRESS_SECONDS = 2.0


async def migrate(link: Link, clock: Clock, *, alone: bool) -> None:
    """With `alone`, the caller knows that no other broker is alive on this Redis."""
    found, leases = await _move_format(link, b"", b"", [])
    if found == OLD:
        if leases and not alone:
            await _require_stopped(link, clock, leases[::2])
        found, _ = await _move_format(link, OLD, CHANGING, leases)
        if found == OLD:
            raise _still_running(link)
    if found == CHANGING:
        await _migrate_channels(link, clock)
        await _move_format(link, CHANGING, keys.FORMAT, [])


async def _move_format(link: Link, old: bytes, new: bytes, leases: list[bytes]) -> tuple[bytes, list[bytes]]:
    call = ScriptCall(scripts.MIGRATE_FORMAT, keys.LEASES, [old, new, *leases])
    found, table = await run_one(link, call, lane="control", durable=bool(old))
    return found, table


async def _require_stopped(link: Link, clock: Clock, nodes: list[bytes]) -> None:
    """One that is frozen renews no lease, but Redis still has its connections."""
    log.info("Making sure that the brokers of the previous release have stopped")
    await clock.sleep(SILENT_SECONDS)
    for node in nodes:
        if await link.count_subscribers(keys.inbox(link.database, node.decode()).encode()):
            raise _still_running(link)


def _still_running(link: Link) -> StartupError:
    return StartupError(
        f"{link.description} holds RedMQ storage format 1, and a broker of the previous release is still using it. "
        "Stop every such broker, then start this one: it converts the data to format 2."
    )


async def _migrate_channels(link: Link, clock: Clock) -> None:
    _, topology = await records.read_all(link)
    channels = (each for each in topology.values() if isinstance(each, ChannelRecord | TombstoneRecord))
    tags = list({keys.tag(each.vhost, each.name) for each in channels})
    log.info("Converting %s to storage format 2. It is safe to interrupt.", counted(len(tags), "channel"))
    reported = clock.monotonic()
    for start in range(0, len(tags), CHANNELS_PER_PAGE):
        by_slot: defaultdict[int, list[bytes]] = defaultdict(list)
        for tag in tags[start : start + CHANNELS_PER_PAGE]:
            by_slot[link.slot(tag)].append(tag)
        groups = list(by_slot.values())
        while groups:
            declared = ([key for tag in group for key in keys.channel_keys(tag)] for group in groups)
            calls = [ScriptCall(scripts.MIGRATE_CHANNELS, each, []) for each in declared]
            places = await run_all(link, calls, lane="control", durable=True)
            groups = [group[at:] for group, at in zip(groups, places, strict=True) if at >= 0]
            if clock.monotonic() - reported >= PROGRESS_SECONDS:
                reported = clock.monotonic()
                log.info("Converted %s of %s", f"{start:,}", counted(len(tags), "channel"))
    log.info("The data is now in storage format 2")
