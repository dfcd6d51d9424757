"""Which of a channel's readers take part in each commit, and in what order they get their turns."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from redmq_server.broker.queues.reader import Reader
from redmq_server.broker.queues.state import ChannelState, ReaderLine, Supply
from redmq_server.store.ops import ALL_LISTS, ReaderOp
from redmq_server.store.results import SERVED, QueueResult, ReaderResult, ReaderStatus

READERS_PER_OP = 256
EVICTIONS_PER_OP = 8
# As in lua/dispatch.lua: several readers take turns until each would get a run this long.
SHARED_BULK = 100


class Dispatch(NamedTuple):
    """The readers' part of a `ChannelOp`."""

    readers: list[ReaderOp]
    with_credit: int
    priority: int
    polling: bool


class Dispatcher:
    def __init__(self, channel: ChannelState, line: ReaderLine[Reader]) -> None:
        self._channel = channel
        self._line = line
        # Until some reader has a priority, turns need no sorting.
        self._has_priorities = False
        # In the commit in flight: readers, and the ids of those being evicted.
        self._planned: list[Reader | str] = []
        # The ids of readers whose messages are to go back, though no reader here answers for them.
        self.evicting: dict[str, None] = {}

    def add(self, reader: Reader) -> None:
        self._line.members[reader.id] = reader
        self._has_priorities |= reader.priority != 0
        self._line.add_pending(reader.id)

    def plan(self, expected: int, in_bulk: bool) -> Dispatch:
        """`expected` is how many messages the commit may have to give, and `in_bulk` whether they may be many."""
        line = self._line
        line.unplanned = False
        ops: dict[Reader | str, ReaderOp] = {}
        settling = {reader: reader.plan() for reader in itertools.islice(line.pending, READERS_PER_OP)}
        for reader in settling:
            del line.pending[reader]
        if line.pending:
            line.request_commit(True)
        if line.supply is Supply.EMPTY_WITH_NEW_CREDIT:
            line.supply = Supply.EMPTY
        polling = [reader for reader in settling if reader.polling]
        only_polling = [reader for reader in polling if reader not in line.with_credit]
        if line.with_credit or polling:
            taking = dict.fromkeys(only_polling + self._next_in_turn(expected) + polling)
            in_bulk &= len(taking) == 1 or expected >= SHARED_BULK * len(taking)
            for reader in sorted(taking, key=lambda reader: -reader.priority):
                ops[reader] = settling.get(reader) or reader.plan()
                reader.plan_takes(ops[reader], in_bulk)
        priority = next(iter(ops.values())).priority if ops else 0
        ops.update(settling.items())
        while line.resuming:
            suspended = line.resuming.pop()
            ops[f"for {suspended.heir}"] = suspended
        for other in itertools.islice(self.evicting, EVICTIONS_PER_OP):
            ops[other] = ReaderOp(other, 0, 0, lists=ALL_LISTS, leave=True, evict=True)
        self._planned = list(ops)
        return Dispatch(list(ops.values()), len(line.with_credit) + len(only_polling), priority, bool(polling))

    def finish(self, result: QueueResult) -> list[tuple[Reader, ReaderStatus]]:
        """Give each reader its part of the result. Returns those that Redis refused, and why."""
        line, served = self._line, []
        refused: list[tuple[Reader, ReaderStatus]] = []
        had_credit, had_new_credit = bool(line.with_credit), line.supply is Supply.EMPTY_WITH_NEW_CREDIT
        available = result.ready - result.withheld
        line.supply = Supply.EMPTY if result.waiting and not available else Supply.UNKNOWN
        planned, self._planned = self._planned, []
        for reader, own in zip(planned, result.readers, strict=True):
            if isinstance(reader, str):
                if own.status is not ReaderStatus.PRESENT:
                    self.evicting.pop(reader, None)
                continue
            reader.finish(own, result)
            if own.status not in SERVED:
                refused.append((reader, own.status))
            elif own.took:
                served.append((own.took, reader))
        # Those that got the most go to the very back.
        for _, reader in sorted(served, key=lambda pair: pair[0]):
            if reader in line.with_credit:
                line.with_credit[reader] = line.with_credit.pop(reader)
        if line.with_credit and not result.closed:
            # Messages are left for which the readers in this op had no room, but others may.
            left_over = available and not result.yielded
            passed_over = served or had_new_credit or (had_credit and line.with_credit.keys().isdisjoint(planned))
            if (left_over and passed_over) or not result.waiting:
                line.request_commit(True)
        return refused

    def fail(self, result: QueueResult) -> list[Reader]:
        """The op did nothing, or nobody knows what. Returns the readers that were in it."""
        planned, self._planned, self.evicting = self._planned, [], {}
        self._line.supply = Supply.UNKNOWN
        readers = [reader for reader in planned if isinstance(reader, Reader)]
        for reader in readers:
            reader.finish(ReaderResult(ReaderStatus.LOST), result)
        return readers

    def _next_in_turn(self, expected: int) -> list[Reader]:
        """As many readers as there may be messages for, so that an op's cost does not grow with idle ones."""
        waiting, last = self._line.with_credit, self._channel.last
        if len(waiting) <= 1:
            return list(waiting)
        if self._channel.options.single_active:
            active = self._line.members.get(last.active or "")
            # Members are in the order of their joining.
            return [next(each for each in (active, *self._line.members.values()) if each and each in waiting)]
        turns: Iterable[Reader] = sorted(waiting, key=lambda each: -each.priority) if self._has_priorities else waiting
        return list(itertools.islice(turns, min(max(expected, 16), READERS_PER_OP)))
