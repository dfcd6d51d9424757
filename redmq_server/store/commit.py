"""One commit: the ops for some queues, sent to Redis as one script call for each slot."""

from typing import Any

import msgspec

from redmq_server.store import keys, scripts
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import Append, BroadcastOp, QueueOp, WipeOp, milliseconds
from redmq_server.store.redis import Call, Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.results import QueueResult, ReaderStatus

_encode = msgspec.json.Encoder().encode
_decode_result = msgspec.json.Decoder(QueueResult).decode

Results = dict[QueueKeys, QueueResult]


class Commit:
    def __init__(self, link: Link, clock: RedisClock, node: str, number: int) -> None:
        self._link = link
        # Redis's time, which the commit's elements are stamped with.
        self.time = clock.now()
        self._header = {
            "node": node,
            "number": number,
            "inbox": keys.inbox(link.database, ""),
            "time": self.time,
            "clock_stepped": clock.stepped_lately,
            "available_for": milliseconds(clock.available_for),
        }
        self._blocks: list[list[bytes]] = []
        self._groups: dict[int, list[tuple[QueueKeys, QueueOp]]] = {}

    def add_block(self, elements: list[bytes]) -> int:
        """Returns the `Append.block` for these elements. Redis is sent them once, however many queues get them."""
        self._blocks.append(elements)
        return len(self._blocks) - 1

    def add_op(self, queue: QueueKeys, op: QueueOp) -> None:
        self._groups.setdefault(queue.slot, []).append((queue, op))

    async def run(self, version: bytes | None) -> tuple[bool, Results]:
        """Apply the ops, waiting for as long as Redis is away.

        With a `version`, which needs an unsharded Redis, appends are stored only if the topology is at it.
        Returns whether it was not, and each queue's result.
        """
        groups = list(self._groups.values()) or ([[]] if version is not None else [])
        replies = await self._link.run([self._call(group, version) for group in groups], lane="commit")
        results: Results = {}
        stale = False
        for group, reply in zip(groups, replies, strict=True):
            if isinstance(reply, Exception):
                results.update((queue, QueueResult(error=str(reply))) for queue, _ in group)
                continue
            results.update((queue, _result(answer)) for (queue, _), answer in zip(group, reply[1:], strict=True))
            if version is not None:
                # When the call was repeated, what the queues remember counts, not what the version is by now.
                storing = (results[queue] for queue, op in group if _appends(op))
                remembered = [result.stale for result in storing if not (result.error or result.gone)]
                stale = all(remembered) if remembered else bool(reply[0])
        return stale, results

    def _call(self, group: list[tuple[QueueKeys, QueueOp]], version: bytes | None) -> Call:
        declared: list[bytes] = []
        blocks = [] if self._link.sharded else self._blocks
        for queue, op in group:
            op.key = len(declared) + 1
            declared += queue.keys
            for reader in () if isinstance(op, BroadcastOp) else op.readers or ():
                declared.append(keys.held(queue.tag, reader.id))
                reader.key = len(declared)
            if self._link.sharded:
                for append in _appends(op):
                    blocks.append(self._own_elements(append))
                    append.block, append.dense = len(blocks) - 1, True
        arguments, offsets = [b""], []
        for block in blocks:
            offsets.append(len(arguments) + 1)
            arguments += block
        header = {**self._header, "blocks": offsets, "ops": [op for _, op in group]}
        if version is not None:
            header["version"] = version.decode()
            declared.append(keys.VERSION)
        arguments[0] = _encode(header)
        return Call(scripts.COMMIT, declared, arguments)

    def _own_elements(self, append: Append) -> list[bytes]:
        block = self._blocks[append.block]
        if append.dense or append.picks is None:
            return block
        return [block[pick] for pick in msgspec.json.decode(append.picks)]


def _appends(op: QueueOp) -> list[Append]:
    return [] if isinstance(op, WipeOp) else op.appends or []


def _result(answer: list[Any]) -> QueueResult:
    result = _decode_result(answer[0])
    if len(answer) > 1:
        for reader, elements in zip((each for each in result.readers if each.took), answer[1:], strict=True):
            reader.elements = elements
            # The reader was evicted between a call and its repeat.
            if len(elements) != reader.took:
                reader.status = ReaderStatus.LOST
    return result
