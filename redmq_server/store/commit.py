"""One commit: the steps for some channels, sent to Redis as one script call for each slot."""

from typing import Any

import msgspec

from redmq_server.store import keys, scripts
from redmq_server.store.plan import Parcel, Result, Step
from redmq_server.store.redis import Call, Link

_encode = msgspec.json.Encoder().encode
_decode_result = msgspec.json.Decoder(Result).decode


class Place:
    """Where a channel's keys are."""

    __slots__ = ("keys", "slot", "tag")

    def __init__(self, link: Link, tag: bytes) -> None:
        self.tag = tag
        self.keys = keys.channel_keys(tag)
        self.slot = link.slot(self.keys[0])


class Commit:
    def __init__(self, link: Link, node: str, number: int) -> None:
        self._link = link
        self._header = {"node": node, "number": number, "inbox": keys.inbox(link.database, "")}
        self._blocks: list[list[bytes]] = []
        self._groups: dict[int, list[tuple[Place, Step]]] = {}

    def add_block(self, elements: list[bytes]) -> int:
        """Returns the `Parcel.block` for these elements. Redis is sent them once, however many channels get them."""
        self._blocks.append(elements)
        return len(self._blocks) - 1

    def add_step(self, place: Place, step: Step) -> None:
        self._groups.setdefault(place.slot, []).append((place, step))

    async def run(self, version: bytes | None) -> tuple[bool, dict[Place, Result]]:
        """Apply the steps, waiting for as long as Redis is away.

        With a `version`, which needs an unsharded Redis, parcels are stored only if the topology is at it.
        Returns whether it was not, and each channel's result.
        """
        groups = list(self._groups.values()) or ([[]] if version is not None else [])
        replies = await self._link.run([self._call(group, version) for group in groups], lane="commit")
        results: dict[Place, Result] = {}
        stale = False
        for group, reply in zip(groups, replies, strict=True):
            if isinstance(reply, Exception):
                results.update((place, Result(error=str(reply))) for place, _ in group)
                continue
            results.update((place, _result(answer)) for (place, _), answer in zip(group, reply[1:], strict=True))
            if version is not None:
                # When the call was repeated, what the steps remember counts, not what the version is by now.
                storing = (results[place] for place, step in group if step.parcels)
                remembered = [result.stale for result in storing if not (result.error or result.gone)]
                stale = all(remembered) if remembered else bool(reply[0])
        return stale, results

    def _call(self, group: list[tuple[Place, Step]], version: bytes | None) -> Call:
        declared: list[bytes] = []
        blocks = [] if self._link.sharded else self._blocks
        for place, step in group:
            step.key = len(declared) + 1
            declared += place.keys
            for hand in step.hands or ():
                declared.append(keys.held(place.tag, hand.id))
                hand.key = len(declared)
            if self._link.sharded:
                for parcel in step.parcels or ():
                    blocks.append(self._own_elements(parcel))
                    parcel.block, parcel.dense = len(blocks) - 1, True
        arguments, offsets = [b""], []
        for block in blocks:
            offsets.append(len(arguments) + 1)
            arguments += block
        plan = {**self._header, "blocks": offsets, "steps": [step for _, step in group]}
        if version is not None:
            plan["version"] = version.decode()
            declared.append(keys.VERSION)
        arguments[0] = _encode(plan)
        return Call(scripts.COMMIT, declared, arguments)

    def _own_elements(self, parcel: Parcel) -> list[bytes]:
        block = self._blocks[parcel.block]
        if parcel.dense or parcel.picks is None:
            return block
        return [block[pick] for pick in msgspec.json.decode(parcel.picks)]


def _result(answer: list[Any]) -> Result:
    result = _decode_result(answer[0])
    if len(answer) > 1:
        for report, elements in zip((hand for hand in result.hands if hand.took), answer[1:], strict=True):
            report.elements = elements
            # The reader was evicted between a call and its repeat.
            report.lost = len(elements) != report.took
    return result
