"""How deep the channels are, and how large their segments can therefore be."""

from dataclasses import dataclass

from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys
from redmq_server.store.browse import measure, read_stats
from redmq_server.store.redis import Link

LARGEST_SEGMENT, SMALLEST_SEGMENT, SEGMENTS_IN_LIMIT = 2 * 2**20, 2**12, 64
# A channel keeps up to this many segments' worth in Redis, and is not split before it has nearly that.
KEPT_SEGMENTS = 6
# The least that a message takes in Redis beyond its body.
OVERHEAD_BYTES = 100


@dataclass
class Depth:
    record: ChannelRecord
    # The bytes of Redis's memory that its ready messages take, and that they would take with none archived.
    in_redis: int
    whole: int
    # How many are archived.
    archived: int


async def read_depths(link: Link, records: list[ChannelRecord]) -> list[Depth]:
    """Of those that have ready messages in Redis, out of up to `STATS_PAGE` channels."""
    tags = [keys.tag(record.vhost, record.name) for record in records]
    rows = zip(records, tags, await read_stats(link, tags), strict=True)
    found = [(record, tag, stats) for record, tag, stats in rows if stats.ready > stats.archived + stats.blocked]
    depths = []
    # Bodies alone would mislead, since headers can be many times as large.
    for (record, _, stats), size in zip(found, await measure(link, [tag for _, tag, _ in found]), strict=True):
        count = stats.ready - stats.archived - stats.blocked
        others = stats.blocked + stats.delayed + stats.in_flight + stats.outbox
        each = max(
            size // (count + others), (stats.bytes - stats.archived_bytes) // (count + stats.blocked) + OVERHEAD_BYTES
        )
        depths.append(Depth(record, each * count, each * (count + stats.archived), stats.archived))
    return depths


def segment_bytes(limit: int, free: int, depths: list[Depth]) -> int:
    """As large as it can be, while what stays of all the channels fits in what they have now and what is `free`."""
    room = max(limit // 8, min(limit // 2, free + sum(each.in_redis for each in depths)))
    size = max(SMALLEST_SEGMENT, min(LARGEST_SEGMENT, limit // SEGMENTS_IN_LIMIT))
    while size >= 2 * SMALLEST_SEGMENT and sum(min(each.whole, KEPT_SEGMENTS * size) for each in depths) > room:
        size //= 2
    return size
