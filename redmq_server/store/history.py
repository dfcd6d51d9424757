"""The history of rates in Redis. It is bounded as a whole, so a channel that has gone quiet costs it nothing."""

from collections.abc import Mapping

import msgspec

from redmq_server.model.history import KEPT_SECONDS, LONGEST_SAMPLE_SECONDS, Figures, Sample
from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_all, run_one
from redmq_server.store.redis import Link, ScriptCall

MAX_BYTES = 2**20
# Not the lane of listings, which must not wait for a sample.
LANE = "history"

_decode_sample = msgspec.msgpack.Decoder(Sample).decode


async def swap_figures(link: Link, figures: Mapping[bytes, Figures]) -> dict[bytes, Figures]:
    """Note the figures of a page of channels, by tag. Returns those that any broker noted last, where one has."""
    by_slot: dict[int, list[bytes]] = {}
    for tag in figures:
        by_slot.setdefault(link.slot(tag), []).append(tag)
    calls = [
        ScriptCall(
            scripts.SWAP_SAMPLES,
            [keys.channel_keys(tag)[1] for tag in tags],
            [msgspec.json.encode(figures[tag]) for tag in tags],
        )
        for tags in by_slot.values()
    ]
    return {
        tag: msgspec.json.decode(earlier, type=list[int])
        for tags, reply in zip(by_slot.values(), await run_all(link, calls, lane=LANE), strict=True)
        for tag, earlier in zip(tags, reply, strict=True)
        if earlier
    }


async def add_sample(link: Link, sample: Sample) -> None:
    bounds = (sample.end, sample.end - KEPT_SECONDS - LONGEST_SAMPLE_SECONDS, MAX_BYTES)
    arguments = [msgspec.msgpack.encode(sample), *map(msgspec.json.encode, bounds)]
    await run_one(link, ScriptCall(scripts.ADD_HISTORY, keys.HISTORY, arguments), lane=LANE)


async def read_samples(link: Link, since: float) -> tuple[float, list[Sample]]:
    """The time up to which samples were removed, and those that end after `since`, in order."""
    call = ScriptCall(scripts.READ_HISTORY, keys.HISTORY, [msgspec.json.encode(since)])
    trimmed, samples = await run_one(link, call, lane="browse")
    return float(trimmed), list(map(_decode_sample, samples))
