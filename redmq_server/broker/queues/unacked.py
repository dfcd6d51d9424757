"""The mirror of one reader's held list in Redis, and the settles that wait for a commit.

Settled messages leave the front of the list in one trim. Those behind an unsettled one are only marked in a mask,
which costs Redis nothing for each, until they are enough to be worth removing.
"""

import itertools
from array import array
from bisect import bisect_left
from collections.abc import Container, Iterable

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


class Unacked:
    """It shows the list as it will be once the commit in flight is done."""

    def __init__(self) -> None:
        # For each element of the list, its tag and whether it is settled. A replay may hold a whole channel.
        self._tags = array("q")
        self._mask = bytearray()
        self._acks: list[int] = []
        self._settlements: dict[int, Settlement] = {}
        self._next_tag = 1
        self._largest = 1
        # How many are unsettled, or wait for the next commit.
        self.count = 0

    @property
    def pending(self) -> bool:
        return bool(self._acks or self._settlements)

    def add(self, elements: list[bytes]) -> int:
        """Returns the tag of the first."""
        first = self._next_tag
        self._next_tag += len(elements)
        self._largest = max(self._largest if self._tags else 1, max(map(len, elements)))  # noqa: PLW3301
        self._tags.fromlist([*range(first, self._next_tag)])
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
        acked = set(self._acks)
        fresh = [tag for tag in self._within(tags) if tag not in acked and tag not in self._settlements]
        open_tags = [self._tags[at] for at in self._open_positions(fresh)]
        self._settlements.update(dict.fromkeys(open_tags, settlement))
        return len(open_tags)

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
        self.count -= op.acked + len(op.settlements or ())
        self._shorten(op)

    def _shorten(self, op: ReaderOp) -> None:
        mask = self._mask
        op.trim = mask.find(OPEN) if self.count else len(mask)
        del self._tags[: op.trim], mask[: op.trim]
        masked = len(mask) - self.count
        if masked >= min(MASKED_MESSAGES, MASKED_BYTES / self._largest, MASKED_PER_OPEN * self.count) > 0:
            op.holes = [at for at, state in enumerate(mask, op.trim) if state == SETTLED]
            self._tags = array("q", itertools.compress(self._tags, mask.translate(_IS_OPEN)))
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
        return [Settlement(s.action, at, s.error, s.delay, s.jitter) for at, s in settlements]

    def _within(self, tags: Iterable[int]) -> Iterable[int]:
        """A range costs what is held in it, however wide it is."""
        if isinstance(tags, range):
            return self._tags[bisect_left(self._tags, tags.start) : bisect_left(self._tags, tags.stop)]
        return tags

    def _open_positions(self, tags: Iterable[int]) -> list[int]:
        held, mask, end = self._tags, self._mask, len(self._tags)
        return [at for tag in tags if (at := bisect_left(held, tag)) < end and held[at] == tag and mask[at] == OPEN]
