"""What one run sends, and the check that all of it arrived."""

import itertools
import random
import statistics
import struct
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

# Every body starts with its number. In a paced run, the time at which it was sent follows.
NUMBER_BYTES = 8
STAMP = struct.Struct(">Qd")
DISTINCT_KEYS = 1000
# Far more than any compressor looks back over.
NOISE_BYTES = 64 * 2**20

Figures = dict[str, float]


class RunFailed(Exception):
    """A run gave no figure that can be trusted."""


@dataclass(frozen=True)
class Job:
    """`count` messages, numbered from `first`, go through `exchange` to `channels`."""

    url: str = ""
    exchange: str = ""
    channels: tuple[str, ...] = ()
    handler: str = "topic"
    count: int = 0
    first: int = 0
    size: int = 256
    # Messages that each connection may have unconfirmed, and that a reader may hold.
    window: int = 1000
    prefetch: int = 1000
    connections: int = 1
    # Messages a second. Without it, the sender goes as fast as it can.
    pace: int | None = None
    # Messages that wait already, numbered up to `first`. The reader gets those before any new one.
    backlog: int = 0
    # With this many bindings, each key is used once.
    bindings: int | None = None
    shuffle_acks: bool = False
    # For clients that can ack all messages up to one: how many each ack covers.
    ack_every: int = 1
    # For AMQP clients: whether to ask for quorum queues.
    quorum: bool = False
    # No body is like another, so that many together cannot be compressed.
    distinct: bool = False
    # The channels are streams, read from their first message.
    stream: bool = False
    groups: int | None = None
    ack_timeout: float | None = None
    # Whether the reader notes its longest wait for a message.
    gaps: bool = False

    @property
    def copies(self) -> int:
        return len(self.channels) if self.handler == "fanout" else 1

    @property
    def deliveries(self) -> int:
        return self.count * self.copies

    def shares(self) -> dict[str, int]:
        """How many messages each channel gets."""
        if self.handler == "fanout":
            return dict.fromkeys(self.channels, self.count)
        return {name: len(range(index, self.count, len(self.channels))) for index, name in enumerate(self.channels)}

    def patterns(self) -> Iterator[tuple[str, str]]:
        """Each binding's channel and key. Outside a fan-out, a message matches exactly one."""
        if self.bindings:
            return ((self.channels[0], f"device.{n}.{'*#'[n % 2]}") for n in range(self.bindings))
        return ((channel, f"orders.{index}.#") for index, channel in enumerate(self.channels))

    def keys(self, prefix: str = "") -> Iterator[str]:
        if bindings := self.bindings:
            # A prime stride visits every binding, and not in the order in which they were made.
            return (f"{prefix}device.{n * 7919 % bindings}.{n}" for n in itertools.count(self.first))
        indexes = range(len(self.channels))
        shops = range(DISTINCT_KEYS // len(indexes))
        return itertools.cycle([f"{prefix}orders.{index}.shop{shop}.paid" for shop in shops for index in indexes])

    def bodies(self) -> Iterator[bytes]:
        numbers = range(self.first, self.first + self.count)
        if self.distinct:
            size, noise = self.size - NUMBER_BYTES, random.randbytes(NOISE_BYTES)
            places = zip(numbers, itertools.cycle(range(0, NOISE_BYTES - size, size)))
            return (number.to_bytes(NUMBER_BYTES) + noise[at : at + size] for number, at in places)
        filler = random.randbytes(self.size - (STAMP.size if self.pace else NUMBER_BYTES))
        if self.pace:
            return (STAMP.pack(number, time.monotonic()) + filler for number in numbers)
        return (number.to_bytes(NUMBER_BYTES) + filler for number in numbers)


class Arrivals:
    """Notes each body as cheaply as it can, and checks them all once the clock has stopped."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._heads: list[bytes] = []
        self._delays: list[float] = []
        self._times: list[float] = []
        self._timed = job.pace or job.gaps
        self._bytes = 0
        self._missing = job.deliveries

    def add(self, body: bytes) -> bool:
        """Return whether this was the last one."""
        self._heads.append(body[:NUMBER_BYTES])
        self._bytes += len(body)
        if self._timed:
            self._times.append(now := time.monotonic())
            if self._job.pace:
                self._delays.append(now - STAMP.unpack_from(body)[1])
        self._missing -= 1
        return not self._missing

    def check(self) -> Figures:
        """Raise unless each message came whole and once to each of its channels. Return the latencies, if any."""
        job = self._job
        oldest = job.first - job.backlog
        seen = Counter(map(int.from_bytes, self._heads))
        wrong = sum(seen[number] != job.copies for number in range(oldest, oldest + job.count))
        if wrong or self._missing:
            raise RunFailed(
                f"{len(self._heads):,} of {job.deliveries:,} arrived; {wrong:,} messages were missing or doubled"
            )
        if self._bytes != job.deliveries * job.size:
            raise RunFailed(f"{self._bytes:,} bytes arrived of {job.deliveries * job.size:,}")
        if job.gaps:
            return {"gap_ms": max(later - earlier for earlier, later in itertools.pairwise(self._times)) * 1000}
        if not job.pace:
            return {}
        percentiles = statistics.quantiles(self._delays, n=100, method="inclusive")
        return {"p50_ms": percentiles[49] * 1000, "p99_ms": percentiles[98] * 1000}
