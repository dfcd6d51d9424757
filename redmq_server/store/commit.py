"""One commit: the ops for some queues, sent to Redis as one script call for each slot.

Bodies are dear in Lua, which hashes every string that it is handed. So when there are many, they go round it: the
broker pushes them onto their channel's list in the same MULTI as the script, and reads what a reader took with a
command behind it. lua/append.lua and lua/bulk.lua are the other side of that.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from redmq_server.model.elements import as_elements
from redmq_server.store import keys, scripts
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import Append, BroadcastOp, ChannelOp, QueueOp, ReaderOp, WipeOp, milliseconds
from redmq_server.store.redis import Command, Link, ScriptCall, SlotMoving
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.results import QueueResult, ReaderResult, ReaderStatus
from redmq_server.store.streams.ops import StreamOp

# Pushing has a fixed cost for the call, and a smaller one for each channel. These many bytes repay them.
PUSH_CALL_BYTES, PUSH_OP_BYTES = 8 * 2**10, 2 * 2**10

_encode = msgspec.json.Encoder().encode
_decode_result = msgspec.json.Decoder(QueueResult).decode

Results = dict[QueueKeys, QueueResult]


class Planned(NamedTuple):
    keys: QueueKeys
    op: QueueOp | StreamOp
    # The elements of each of its appends. Appends of the same messages to several queues share one list.
    elements: list[list[bytes]]


class Commit:
    def __init__(self, link: Link, clock: RedisClock, node: str, number: int, version: bytes | None) -> None:
        """With a `version`, which needs an unsharded Redis, appends are stored only if the topology is at it."""
        self._link = link
        self._header: dict[str, object] = {
            "node": node,
            "number": number,
            "inbox": keys.inbox(link.database, ""),
            "time": clock.now(),
            "available_for": milliseconds(clock.available_for),
        }
        if clock.stepped_lately:
            self._header["clock_stepped"] = True
        if version is not None:
            self._header["version"] = version.decode()
        self._checks_version = version is not None
        # By slot.
        self._groups: dict[int, list[Planned]] = {0: []} if self._checks_version else {}
        # What is left of these after a run is that of the slots that are moving.
        self._calls: dict[int, ScriptCall] = {}
        # The topology had moved on, so nothing was appended.
        self.stale = False
        self._met_no_keys = False

    @property
    def needs_sync(self) -> bool:
        """Whether the topology may have moved on, so that a channel with no keys may have been deleted and wiped."""
        return self._met_no_keys and (self.stale or not self._checks_version)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, planned: Planned) -> None:
        self._groups.setdefault(planned.keys.slot, []).append(planned)

    def start(self, lane: str, done: Callable[[list[Any] | None], None], *, may_push: bool) -> None:
        """Make one attempt, and call `done` with the replies to `read`, or with None if it takes a `run`."""
        self._calls = {slot: self._call(group, may_push) for slot, group in self._groups.items()}
        if not self._link.attempt(list(self._calls.values()), lane, done):
            done(None)

    async def run(self, lane: str, *, patient: bool = False) -> list[Any]:
        """Apply the ops, waiting for as long as Redis is away. Only a `patient` run waits for a moving slot too."""
        return await self._link.run(list(self._calls.values()), lane=lane, wait_for_moves=patient)

    def read(self, replies: list[Any]) -> Results:
        results: Results = {}
        moving = {}
        for (slot, call), reply in zip(self._calls.items(), replies, strict=True):
            if isinstance(reply, list):
                self._read_call(self._groups[slot], reply, results)
            elif isinstance(reply, SlotMoving):
                moving[slot] = call
            else:
                results.update((planned.keys, QueueResult(error=str(reply))) for planned in self._groups[slot])
        self._calls = moving
        return results

    def _call(self, group: list[Planned], may_push: bool) -> ScriptCall:
        sizes = [_pushable_bytes(planned) for planned in group] if may_push else []
        # Some releases of Redis count a whole MULTI against the limit on one argument.
        pushes = PUSH_CALL_BYTES <= sum(sizes) < (self._link.max_argument_bytes or 2**20) / 2
        declared: list[bytes] = []
        arguments, firsts = [b""], dict[int, int]()
        before: list[Command] = []
        after: list[Command] = []
        for at, (queue, op, elements) in enumerate(group):
            op.key = len(declared) + 1
            declared += queue.keys
            if pushed := pushes and sizes[at] >= PUSH_OP_BYTES:
                target = queue.keys[keys.BACK if isinstance(op, ChannelOp) and op.pushes_back else 0]
                before.append((b"RPUSH", target, *chain.from_iterable(elements)))
            for append, own in zip(() if pushed else _appends(op), elements, strict=False):
                if (first := firsts.get(id(own))) is None:
                    first = firsts[id(own)] = len(arguments) + 1
                    arguments += own
                append.first = first
            if isinstance(op, ChannelOp):
                op.pushed = len(before[-1]) - 2 if pushed else 0
            for reader in () if isinstance(op, BroadcastOp | StreamOp) else op.readers or ():
                reader.key = len(declared) + 1
                declared += keys.held(queue.tag, reader.id, max(int(max(reader.lists)), reader.spare or 0) + 1)
                if reader.spare is not None and isinstance(op, ChannelOp):
                    after += _fetch(op, reader, declared[reader.key - 1 + reader.spare])
        if self._checks_version:
            declared.append(keys.VERSION)
        arguments[0] = _encode({**self._header, "ops": [planned.op for planned in group]})
        if not before:
            return ScriptCall(scripts.COMMIT, declared, arguments, (), after)
        mark = declared[0 if isinstance(group[0].op, BroadcastOp) else 1]
        lists, counts = [push[1] for push in before], [len(push) - 2 for push in before]
        undo = (b"EVAL", scripts.UNDO_PUSHES.source, 1 + len(lists), mark, *lists, *counts)
        before.append((b"HSET", mark, b"", b""))
        return ScriptCall(scripts.COMMIT, declared, arguments, before, after, partial(self._call, group, False), [undo])

    def _read_call(self, group: list[Planned], reply: list[Any], results: Results) -> None:
        """The reply has the script's answers, and then what was fetched."""
        fetched, remembered = iter(reply[len(group) + 1 :]), []
        for (queue, op, elements), answer in zip(group, reply[1:], strict=False):
            result = results[queue] = _decode_result(answer[0])
            self._met_no_keys |= result.fresh
            if elements and not (result.error or result.gone):
                remembered.append(result.stale)
            if isinstance(op, ChannelOp) and op.readers:
                returned = iter(answer[1:])
                for at, reader in enumerate(op.readers):
                    older = next(fetched) if reader.fetch else []
                    if result.readers and (own := result.readers[at]).took:
                        _gather_taken(own, result, next(returned), older, elements)
        if self._checks_version:
            # When the call was repeated, what the queues remember counts, not what the version is by now.
            self.stale = all(remembered) if remembered else bool(reply[0])


def _appends(op: QueueOp | StreamOp) -> list[Append]:
    return [] if isinstance(op, WipeOp) else op.appends or []


def _pushable_bytes(planned: Planned) -> int:
    op = planned.op
    if not (isinstance(op, ChannelOp) and op.takes_pushes and op.appends):
        return 0
    size = 0
    for append in op.appends:
        if append.options:
            return 0
        size += append.bytes + 100 * append.count
    return size


def _fetch(op: ChannelOp, reader: ReaderOp, key: bytes) -> list[Command]:
    """Read as much of a reader's spare list as may have been in the channel before this commit's pushes."""
    reader.fetch = min(reader.want, op.ready_before) if op.pushed else reader.want
    return [(b"LRANGE", key, 0, reader.fetch - 1)] if reader.fetch else []


def _gather_taken(
    reader: ReaderResult, result: QueueResult, returned: list[bytes], fetched: object, pushed: list[list[bytes]]
) -> None:
    if reader.older is None:
        reader.elements = returned
    else:
        older = returned or (fetched[: reader.older] if isinstance(fetched, list) else [])
        reader.elements, size = as_elements(older)
        if not result.repeated and (count := reader.took - reader.older):
            own = pushed[0] if len(pushed) == 1 else list(chain.from_iterable(pushed))
            own = own[reader.own_from : reader.own_from + count]
            reader.elements, size = (
                reader.elements + own,
                size + (0 if reader.estimate is None else as_elements(own)[1]),
            )
        if reader.estimate is not None:
            result.bytes_correction += reader.estimate - size
    # The reader was evicted before its messages could be read.
    if len(reader.elements) != reader.took:
        reader.status = ReaderStatus.LOST
