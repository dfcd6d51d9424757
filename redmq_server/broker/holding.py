"""The mirror of one reader's held list in Redis, and the settles that wait for a commit."""

from bisect import bisect_left
from collections.abc import Container, Iterable

from redmq_server.store.plan import Hand, Verdict

ACKS_PER_STEP = 5000
VERDICTS_PER_STEP = 1000
VERDICT_BYTES_PER_STEP = 8 * 2**20


class Holding:
    """`tags[i]` is the tag of element `i` of the list, as it will be once the commit in flight is done."""

    def __init__(self) -> None:
        self.tags: list[int] = []
        self._acks: list[int] = []
        self._verdicts: dict[int, Verdict] = {}
        self._next_tag = 1
        self._largest = 1

    @property
    def pending(self) -> bool:
        return bool(self._acks or self._verdicts)

    def add(self, elements: list[bytes]) -> int:
        """Returns the tag of the first."""
        first = self._next_tag
        self._next_tag += len(elements)
        self._largest = max(self._largest if self.tags else 1, *map(len, elements))
        self.tags += range(first, self._next_tag)
        return first

    def ack(self, tags: Iterable[int]) -> None:
        self._acks += self._within(tags)
        # Only repeats and unknown tags can outnumber what is held.
        if len(self._acks) > 2 * len(self.tags):
            self._acks = list(set(self._acks).intersection(self.tags))

    def judge(self, tags: Iterable[int], verdict: Verdict) -> int:
        """Returns how many of the tags were open. The first verdict on a message counts."""
        acked = set(self._acks)
        held = (tag for tag in self._within(tags) if self._position(tag) >= 0)
        open_tags = [tag for tag in held if tag not in acked and tag not in self._verdicts]
        self._verdicts.update(dict.fromkeys(open_tags, verdict))
        return len(open_tags)

    def positions(self, tags: Container[int]) -> list[int]:
        return [at for at, tag in enumerate(self.tags) if tag in tags]

    def settle(self, hand: Hand) -> int:
        """Move a bounded batch of settles into `hand`. Returns how many of them are acks."""
        acks = sorted(self._acks[:ACKS_PER_STEP])
        del self._acks[:ACKS_PER_STEP]
        if not self._verdicts and acks == self.tags[: len(acks)]:
            hand.trim = len(acks)
            del self.tags[: len(acks)]
            return len(acks)
        acked = {at for tag in acks if tag not in self._verdicts and (at := self._position(tag)) >= 0}
        hand.verdicts = self._next_verdicts(hand) or None
        settled = sorted([*acked, *(verdict.at for verdict in hand.verdicts or ())])
        hand.trim = next((count for count, at in enumerate(settled) if at != count), len(settled))
        hand.holes = settled[hand.trim :] or None
        for at in reversed(hand.holes or ()):
            del self.tags[at]
        del self.tags[: hand.trim]
        return len(acked)

    def _next_verdicts(self, hand: Hand) -> list[Verdict]:
        limit = min(VERDICTS_PER_STEP, max(1, VERDICT_BYTES_PER_STEP // self._largest))
        tags = sorted(self._verdicts)
        returns = [tag for tag in tags if self._verdicts[tag].action in ("return", "fail")]
        if len(tags) > limit:
            # Messages go back to the front last first, so that several batches of them end up in order.
            tags = returns[-limit:] or tags[:limit]
            hand.returning = len(returns) > limit
        verdicts = [(self._position(tag), self._verdicts.pop(tag)) for tag in tags]
        return [Verdict(v.action, at, v.error, v.delay, v.jitter) for at, v in verdicts]

    def _within(self, tags: Iterable[int]) -> Iterable[int]:
        """A range costs what is held in it, however wide it is."""
        if isinstance(tags, range):
            return self.tags[bisect_left(self.tags, tags.start) : bisect_left(self.tags, tags.stop)]
        return tags

    def _position(self, tag: int) -> int:
        at = bisect_left(self.tags, tag)
        return at if at < len(self.tags) and self.tags[at] == tag else -1
