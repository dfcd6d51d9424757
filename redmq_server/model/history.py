"""The history of rates: what brokers have sampled, and the figures at any time that follow from it."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import add, sub
from typing import NamedTuple

from msgspec import Struct

from redmq_server.model.records import ChannelRecord
from redmq_server.model.stats import Counters, QueueStats

SAMPLE_SECONDS = 5
# A broker with very many busy channels samples less often, down to this.
LONGEST_SAMPLE_SECONDS = 60
KEPT_SECONDS = 3600

# What is sampled, in order. Redis holds these positions, so a new figure goes at the end.
CHANNEL_FIGURES = ("messages", "ready", "in_flight", "received", "delivered", "acked", "dead_lettered", "dropped")
EXCHANGE_FIGURES = ("sends", "copies")
BROKER_FIGURES = (
    *("sent", "confirmed", "refused", "unroutable", "unroutable_returned", "unroutable_kept"),
    *("delivered", "acked", "returned", "rejected", "dead_lettered", "dropped"),
)
# The key of a broker's own figures, beside those of its exchanges.
BROKER = 0

Figures = Sequence[int]
# By key.
Counts = dict[int, Figures]


class Sample(Struct, array_like=True, gc=False):
    """What one broker saw change between two times, which are seconds on Redis's clock."""

    node: str
    start: float
    end: float
    # By key, the figures before and after. A channel's are the whole group's, and the counts are this broker's own.
    channels: dict[int, tuple[Figures, Figures]] = {}
    counts: dict[int, tuple[Figures, Figures]] = {}
    # Times in which it could not serve. One that begins at 0 goes back to the last sample of any broker.
    outages: list[tuple[float, float]] = []


@functools.lru_cache(maxsize=4096)
def _key(*parts: object) -> int:
    """A digest keeps samples small, however long the names."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def channel_key(record: ChannelRecord) -> int:
    return _key(record.vhost, record.name, record.generation)


def exchange_key(vhost: str, name: str) -> int:
    return _key(vhost, name)


def channel_figures(stats: QueueStats) -> list[int]:
    held = (stats.ready + stats.in_flight + stats.delayed, stats.ready, stats.in_flight)
    return [*held, stats.received, stats.delivered, stats.acked, stats.dead_lettered, stats.dropped]


def counts_of(counters: Counters) -> Counts:
    counts: Counts = {BROKER: [getattr(counters, name) for name in BROKER_FIGURES]}
    for vhost, exchanges in counters.exchanges.items():
        counts |= {exchange_key(vhost, name): list(figures) for name, figures in exchanges.items()}
    return counts


class Change(NamedTuple):
    """The figures moved by these amounts, evenly between two times."""

    start: float
    end: float
    amounts: Figures


class Trend:
    """The sum of some `parts`, each of which is figures as they were at `time`, and the changes that led there."""

    def __init__(self, names: Sequence[str], time: float, parts: Iterable[tuple[Figures, Iterable[Change]]]) -> None:
        self.time = time
        self._names = names
        self._changes: list[Change] = []
        total = [0] * len(names)
        for figures, changes in parts:
            total = list(map(add, total, figures))
            self._changes += changes
        self.now = dict(zip(names, total, strict=True))

    def rate(self, name: str) -> float:
        """By how much one figure has grown a second, over the last interval."""
        if not self._changes:
            return 0.0
        return (self.now[name] - self.at(name, [self.time - SAMPLE_SECONDS])[0]) / SAMPLE_SECONDS

    def at(self, name: str, times: Sequence[float]) -> list[float]:
        """One figure at each of `times`, which ascend."""
        index = self._names.index(name)
        # What was added after each time and by the next.
        added = [0.0] * len(times)
        for start, end, amounts in self._changes:
            if end <= times[0] or not (amount := amounts[index]):
                continue
            first, last = max(0, bisect.bisect_right(times, start) - 1), bisect.bisect_left(times, end) - 1
            if end <= start:
                added[last] += amount
                continue
            for cell in range(first, last + 1):
                until = end if cell == last else times[cell + 1]
                added[cell] += amount * (until - max(start, times[cell])) / (end - start)
        return list(itertools.accumulate(reversed(added), sub, initial=float(self.now[name])))[:0:-1]


class _Entry(NamedTuple):
    start: float
    end: float
    before: Figures
    after: Figures


class Past:
    """The samples of a stretch of time that ends `now`, with the `live` counts of each broker that answered."""

    def __init__(self, now: float, trimmed: float, samples: Sequence[Sample], live: Mapping[str, Counts]) -> None:
        self.now = now
        self._live = live
        self._channels: dict[int, list[_Entry]] = {}
        self._counts: dict[int, dict[str, list[_Entry]]] = {}
        for sample in samples:
            for key, figures in sample.channels.items():
                self._channels.setdefault(key, []).append(_Entry(sample.start, sample.end, *figures))
            for key, figures in sample.counts.items():
                entries = self._counts.setdefault(key, {}).setdefault(sample.node, [])
                entries.append(_Entry(sample.start, sample.end, *figures))
        # Times of which nothing is known, in order: no broker could serve, or the samples are no longer kept.
        self.gaps = sorted([(0.0, trimmed), *_outages(samples)] if trimmed else _outages(samples))

    def channels(self, channels: Iterable[tuple[ChannelRecord, QueueStats]], ago: float = 0) -> Trend:
        """Their stats were read `ago` seconds before now."""
        time = self.now - ago

        def part(record: ChannelRecord, stats: QueueStats) -> tuple[Figures, list[Change]]:
            entries = self._channels.get(channel_key(record), ()) if self._channels else ()
            figures = channel_figures(stats)
            return figures, _changes([entry for entry in entries if entry.end <= time], figures, time)

        return Trend(CHANNEL_FIGURES, time, (part(*each) for each in channels))

    def exchanges(self, names: Iterable[tuple[str, str]]) -> Trend:
        """Each is a virtual host and a name."""
        parts = (part for each in names for part in self._of_brokers(exchange_key(*each)))
        return Trend(EXCHANGE_FIGURES, self.now, parts)

    def brokers(self) -> Trend:
        return Trend(BROKER_FIGURES, self.now, self._of_brokers(BROKER))

    def _of_brokers(self, key: int) -> Iterator[tuple[Figures, list[Change]]]:
        """A broker that has left counts as it was last sampled, so that its leaving changes no rate."""
        sampled = self._counts.get(key, {})
        for node in sampled.keys() | self._live.keys():
            entries = sampled.get(node, [])
            if figures := self._live.get(node, {}).get(key) or (entries[-1].after if entries else None):
                yield figures, _changes(entries, figures, self.now)


def _changes(entries: Sequence[_Entry], figures: Figures, now: float) -> list[Change]:
    if not entries:
        return []
    changes, since, known = [], entries[0].start, entries[0].before
    for start, end, _, after in entries:
        changes.append(Change(max(start, since), end, list(map(sub, after, known))))
        since, known = end, after
    # What has changed since the last sample did so after the last time that one was due.
    if now - since > 2 * max(SAMPLE_SECONDS, since - entries[-1].start):
        since = now - SAMPLE_SECONDS
    return [*changes, Change(since, now, list(map(sub, figures, known)))]


def _outages(samples: Sequence[Sample]) -> list[tuple[float, float]]:
    """Less the times in which another broker is seen to have served."""
    gaps: set[tuple[float, float]] = set()
    for start, end in {outage for sample in samples for outage in sample.outages}:
        since = start or max((sample.end for sample in samples if sample.end <= end), default=0)
        for served in sorted((s.start, s.end) for s in samples if s.start < end and s.end > since):
            if served[0] > since:
                gaps.add((since, served[0]))
            since = max(since, served[1])
        if since < end:
            gaps.add((since, end))
    return list(gaps)
