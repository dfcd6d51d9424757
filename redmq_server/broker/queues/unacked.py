"""The mirror of one reader's held list in Redis, and the settles that wait for a commit.

Settled messages leave the front of the list in one trim. Those behind an unsettled one are only marked in a mask,
which costs Redis nothing for each, until they are enough to be worth removing.
"""

import itertools
from array import array
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator

import msgspec
from msgspec import Struct

from redmq_server.model.elements import groups_of
from redmq_server.store.ops import ReaderOp, Settlement

ACKS_PER_OP = 5000
SETTLEMENTS_PER_OP = 1000
BYTES_PER_OP = 8 * 2**20
# Settled messages stay in the list while they are fewer than all three of these.
MASKED_MESSAGES = 5000
MASKED_BYTES = 4 * 2**20
MASKED_PER_OPEN = 16

OPEN, SETTLED = b"01"
_IS_OPEN = bytes.maketrans(b"01", b"\1\0")


class _Saved(Struct):
    """A suspended reader's mirror. lua/idempotency.lua shares a hash with it, and would remove a number."""

    tags: list[int]
    mask: str
    last_tag: int
    largest: int
    groups: dict[int, str]
    extensions: dict[int, float]


class Unacked:
    """It shows the list as it will be once the commit in flight is done."""

    def __init__(self) -> None:
        self.last_tag = 0
        self.clear()

    def clear(self) -> None:
        # For each element of the list: its tag, when it came, whether it is settled. A replay may hold a whole channel.
        self._tags = array("q")
        self._times = array("d")
        self._mask = bytearray()
        self._acks: list[int] = []
        self._settlements: dict[int, Settlement] = {}
        # The group of each unsettled message that has one.
        self.groups: dict[int, str] = {}
        self._largest = 1
        # How many are unsettled, or wait for the next commit.
        self.count = 0

    @property
    def pending(self) -> bool:
        return bool(self._acks or self._settlements)

    @property
    def first_tag(self) -> int:
        """The oldest that is unsettled or waits for the next commit, or 0."""
        return self._tags[0] if self._tags else 0

    def add(self, elements: list[bytes], now: float, grouped: bool) -> int:
        """Returns the tag of the first. Only `grouped` elements are looked into."""
        first = self.last_tag + 1
        self.last_tag += len(elements)
        self._largest = max(self._largest if self._tags else 1, max(map(len, elements)))  # noqa: PLW3301
        self._tags.fromlist([*range(first, self.last_tag + 1)])
        self._times += array("d", [now]) * len(elements)
        if grouped:
            self.groups.update(groups_of(elements, first))
        self._mask += b"0" * len(elements)
        self.count += len(elements)
        return first

    def ack(self, tags: Iterable[int]) -> None:
        self._acks += self._within(tags)
        # Only repeats and unknown tags can outnumber what is held.
        if len(self._acks) > 2 * len(self._tags):
            self._acks = list(set(self._acks).intersection(self._tags))

    def add_settlement(self, tags: Iterable[int], settlement: Settlement) -> int:
        """Returns how many of the tags were open. The first settlement of a message counts."""
        open_tags = self.among(tags)
        self._settlements.update(dict.fromkeys(open_tags, settlement))
        return len(open_tags)

    def among(self, tags: Iterable[int]) -> list[int]:
        """Those of the tags that are open: held, with no settle waiting."""
        acked = set(self._acks)
        fresh = [tag for tag in self._within(tags) if tag not in acked and tag not in self._settlements]
        return [self._tags[at] for at in self._open_positions(fresh)]

    def open_tags(self) -> Iterator[int]:
        acked = set(self._acks)
        return (tag for tag, _ in self.arrivals() if tag not in acked and tag not in self._settlements)

    def arrivals(self) -> Iterator[tuple[int, float]]:
        """The tag and time of each of those that `count` counts."""
        return itertools.compress(zip(self._tags, self._times, strict=True), self._mask.translate(_IS_OPEN))

    def count_after(self, tag: int) -> int:
        return self._mask.count(OPEN, bisect_left(self._tags, tag + 1))

    def save(self, extensions: dict[int, float]) -> str:
        saved = _Saved(self._tags.tolist(), self._mask.decode(), self.last_tag, self._largest, self.groups, extensions)
        return msgspec.json.encode(saved).decode()

    def restore(self, text: str, now: float) -> dict[int, float]:
        """Become what `save` gave, and return the extensions that were saved with it."""
        saved = msgspec.json.decode(text, type=_Saved)
        self._tags, self._times = array("q", saved.tags), array("d", [now] * len(saved.tags))
        self._mask, self.last_tag, self._largest = bytearray(saved.mask.encode()), saved.last_tag, saved.largest
        self.groups, self.count = saved.groups, self._mask.count(OPEN)
        return saved.extensions

    def positions(self, tags: Container[int]) -> list[int]:
        return [at for at, tag in enumerate(self._tags) if tag in tags]

    def plan(self, op: ReaderOp) -> None:
        """Move a bounded batch of settles into `op`."""
        acks, mask = sorted(self._acks[:ACKS_PER_OP]), self._mask
        del self._acks[:ACKS_PER_OP]
        if not self._settlements and self.count == len(mask) and acks == self._tags[: len(acks)].tolist():
            op.acked = len(acks)
            mask[: len(acks)] = b"1" * len(acks)
        else:
            acked = self._open_positions(set(acks) - self._settlements.keys())
            op.acked, op.settlements = len(acked), self._next_settlements(op) or None
            for at in acked + [settlement.at for settlement in op.settlements or ()]:
                mask[at] = SETTLED
            if self.groups:
                acks = [self._tags[at] for at in acked]
        if groups := self.groups:
            op.finished = [groups.pop(tag) for tag in acks if tag in groups] or None
            # Redis reads these elements, and sees their groups for itself.
            for settlement in op.settlements or ():
                groups.pop(self._tags[settlement.at], None)
        self.count -= op.acked + len(op.settlements or ())
        self._shorten(op)

    def _shorten(self, op: ReaderOp) -> None:
        mask = self._mask
        op.trim = mask.find(OPEN) if self.count else len(mask)
        del self._tags[: op.trim], self._times[: op.trim], mask[: op.trim]
        masked = len(mask) - self.count
        if masked >= min(MASKED_MESSAGES, MASKED_BYTES / self._largest, MASKED_PER_OPEN * self.count) > 0:
            op.holes = [at for at, state in enumerate(mask, op.trim) if state == SETTLED]
            is_open = mask.translate(_IS_OPEN)
            self._tags = array("q", itertools.compress(self._tags, is_open))
            self._times = array("d", itertools.compress(self._times, is_open))
            self._mask = bytearray(b"0" * self.count)
        op.mask = self._mask.rstrip(b"0").decode()

    def _next_settlements(self, op: ReaderOp) -> list[Settlement]:
        limit = min(SETTLEMENTS_PER_OP, max(1, BYTES_PER_OP // self._largest))
        tags = sorted(self._settlements)
        returns = [tag for tag in tags if self._settlements[tag].action in ("return", "fail")]
        if len(tags) > limit:
            # Messages go back to the front last first, so that several batches of them end up in order.
            tags = returns[-limit:] or tags[:limit]
            op.returning = len(returns) > limit
        settlements = zip(self._open_positions(tags), map(self._settlements.pop, tags), strict=True)
        return [Settlement(s.action, at, s.error, s.delay, s.jitter, s.traceback) for at, s in settlements]

    def _within(self, tags: Iterable[int]) -> Iterable[int]:
        """A range costs what is held in it, however wide it is."""
        if isinstance(tags, range):
            return self._tags[bisect_left(self._tags, tags.start) : bisect_left(self._tags, tags.stop)]
        return tags

    def _open_positions(self, tags: Iterable[int]) -> list[int]:
        held, mask, end = self._tags, self._mask, len(self._tags)
        return [at for tag in tags if (at := bisect_left(held, tag)) < end and held[at] == tag and mask[at] == OPEN]
