"""The mirror of one reader's held list in Redis, and the settles that wait for a commit.

Settled messages leave the front of the list in one trim. Those behind an unsettled one are only marked in a mask,
which costs Redis nothing for each, until they are enough to be worth removing.
"""

import itertools
from array import array
from bisect import bisect_left
from collections.abc import Container, Iterable

from redmq_server.store.plan import Hand, Verdict

ACKS_PER_STEP = 5000
VERDICTS_PER_STEP = 1000
BYTES_PER_STEP = 8 * 2**20
# Settled messages stay in the list while they are fewer than all three of these.
MASKED_MESSAGES = 5000
MASKED_BYTES = 4 * 2**20
MASKED_PER_OPEN = 16

OPEN, SETTLED = b"01"
_IS_OPEN = bytes.maketrans(b"01", b"\1\0")


class Holding:
    """It shows the list as it will be once the commit in flight is done."""

    def __init__(self) -> None:
        # For each element of the list, its tag and whether it is settled. A replay may hold a whole channel.
        self._tags = array("q")
        self._mask = bytearray()
        self._acks: list[int] = []
        self._verdicts: dict[int, Verdict] = {}
        self._next_tag = 1
        self._largest = 1
        # How many are unsettled, or wait for the next commit.
        self.count = 0

    @property
    def pending(self) -> bool:
        return bool(self._acks or self._verdicts)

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

    def judge(self, tags: Iterable[int], verdict: Verdict) -> int:
        """Returns how many of the tags were open. The first verdict on a message counts."""
        acked = set(self._acks)
        fresh = [tag for tag in self._within(tags) if tag not in acked and tag not in self._verdicts]
        open_tags = [self._tags[at] for at in self._open_positions(fresh)]
        self._verdicts.update(dict.fromkeys(open_tags, verdict))
        return len(open_tags)

    def positions(self, tags: Container[int]) -> list[int]:
        return [at for at, tag in enumerate(self._tags) if tag in tags]

    def settle(self, hand: Hand) -> None:
        """Move a bounded batch of settles into `hand`."""
        acks, mask = sorted(self._acks[:ACKS_PER_STEP]), self._mask
        del self._acks[:ACKS_PER_STEP]
        if not self._verdicts and self.count == len(mask) and acks == self._tags[: len(acks)].tolist():
            hand.acked = len(acks)
            mask[: len(acks)] = b"1" * len(acks)
        else:
            acked = self._open_positions(set(acks) - self._verdicts.keys())
            hand.acked, hand.verdicts = len(acked), self._next_verdicts(hand) or None
            for at in acked + [verdict.at for verdict in hand.verdicts or ()]:
                mask[at] = SETTLED
        self.count -= hand.acked + len(hand.verdicts or ())
        self._shorten(hand)

    def _shorten(self, hand: Hand) -> None:
        mask = self._mask
        hand.trim = mask.find(OPEN) if self.count else len(mask)
        del self._tags[: hand.trim], mask[: hand.trim]
        masked = len(mask) - self.count
        if masked >= min(MASKED_MESSAGES, MASKED_BYTES / self._largest, MASKED_PER_OPEN * self.count) > 0:
            hand.holes = [at for at, state in enumerate(mask, hand.trim) if state == SETTLED]
            self._tags = array("q", itertools.compress(self._tags, mask.translate(_IS_OPEN)))
            self._mask = bytearray(b"0" * self.count)
        hand.mask = self._mask.rstrip(b"0").decode()

    def _next_verdicts(self, hand: Hand) -> list[Verdict]:
        limit = min(VERDICTS_PER_STEP, max(1, BYTES_PER_STEP // self._largest))
        tags = sorted(self._verdicts)
        returns = [tag for tag in tags if self._verdicts[tag].action in ("return", "fail")]
        if len(tags) > limit:
            # Messages go back to the front last first, so that several batches of them end up in order.
            tags = returns[-limit:] or tags[:limit]
            hand.returning = len(returns) > limit
        verdicts = zip(self._open_positions(tags), map(self._verdicts.pop, tags), strict=True)
        return [Verdict(v.action, at, v.error, v.delay, v.jitter) for at, v in verdicts]

    def _within(self, tags: Iterable[int]) -> Iterable[int]:
        """A range costs what is held in it, however wide it is."""
        if isinstance(tags, range):
            return self._tags[bisect_left(self._tags, tags.start) : bisect_left(self._tags, tags.stop)]
        return tags

    def _open_positions(self, tags: Iterable[int]) -> list[int]:
        held, mask, end = self._tags, self._mask, len(self._tags)
        return [at for tag in tags if (at := bisect_left(held, tag)) < end and held[at] == tag and mask[at] == OPEN]
