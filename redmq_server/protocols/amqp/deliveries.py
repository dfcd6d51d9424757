"""A channel's delivery tags: which reader's message each stands for, until it is settled."""

from collections import defaultdict
from itertools import repeat
from typing import Literal, Protocol

from redmq_client.protocol.errors import Invalid

Disposition = Literal["ack", "reject", "requeue", "recover"]


class Holder(Protocol):
    """The reader that holds a delivered message."""

    held: int

    def settle(self, tags: list[int], disposition: Disposition) -> None: ...
    async def flush(self) -> None: ...


# Where a run of messages came from, and how far the channel's tags are ahead of that reader's.
Origin = tuple[Holder, int]


class Deliveries:
    def __init__(self) -> None:
        self.next_tag = 1
        self._open: dict[int, Origin] = {}
        # No open tag is below this.
        self._floor = 1
        # Settled by the peer, and not yet handed to the broker.
        self._settled: list[tuple[int, Origin, Disposition]] = []
        # The holders with settles that a later method must wait for. Plain acks change nothing that it could see.
        self._moving: set[Holder] = set()

    @property
    def unflushed(self) -> bool:
        return bool(self._moving)

    def add(self, holder: Holder, reader_tag: int, count: int, no_ack: bool) -> None:
        """`count` messages have been written, numbered from `next_tag` here and from `reader_tag` in their reader."""
        first = self.next_tag
        self.next_tag += count
        holder.held += count
        if no_ack:
            holder.settle(list(range(reader_tag, reader_tag + count)), "ack")
        else:
            self._open.update(dict.fromkeys(range(first, self.next_tag), (holder, first - reader_tag)))

    def settle(self, tag: int, multiple: int, disposition: Disposition) -> None:
        if tag not in self._open and (tag or not multiple):
            raise Invalid(f"unknown delivery tag {tag}")
        if not multiple:
            self._settled.append((tag, self._open.pop(tag), disposition))
            return
        last = tag or self.next_tag - 1
        tags = range(self._floor, last + 1) if last - self._floor < len(self._open) else sorted(self._open)
        self._settled += [
            (each, self._open.pop(each), disposition) for each in tags if each <= last and each in self._open
        ]
        self._floor = last + 1

    def ack_each(self, tags: list[int]) -> None:
        distinct = set(tags)
        if len(distinct) == len(tags) and distinct <= self._open.keys():
            self._settled += zip(tags, map(self._open.pop, tags), repeat("ack"))
            return
        for tag in tags:
            self.settle(tag, False, "ack")

    def recover(self) -> None:
        """Return all that is open at once, even inside a transaction."""
        settled, self._settled = self._settled, []
        self.settle(0, True, "recover")
        self.submit()
        self._settled = settled

    def submit(self) -> None:
        if not self._settled:
            return
        groups: defaultdict[tuple[Holder, Disposition], list[int]] = defaultdict(list)
        for tag, (holder, ahead), disposition in self._settled:
            groups[holder, disposition].append(tag - ahead)
        self._settled = []
        for (holder, disposition), tags in groups.items():
            holder.settle(tags, disposition)
            if disposition != "ack":
                self._moving.add(holder)

    async def flush(self) -> None:
        while self._moving:
            await self._moving.pop().flush()

    async def commit(self) -> None:
        self._moving.update(holder for _, (holder, _), _ in self._settled)
        self.submit()
        await self.flush()

    def roll_back(self) -> None:
        for tag, origin, _ in self._settled:
            self._open[tag] = origin
            self._floor = min(self._floor, tag)
        self._settled = []

    def open_tags(self) -> dict[Holder, list[int]]:
        """Each holder's own tags that are unsettled, oldest first."""
        found = defaultdict(list)
        for tag in sorted(self._open):
            holder, ahead = self._open[tag]
            found[holder].append(tag - ahead)
        return found
