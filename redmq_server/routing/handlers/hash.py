"""One binding, by a consistent hash. A binding's key is its weight.

A key falls in one of a fixed number of slots, and the bindings draw lots for each slot (rendezvous hashing). A lot
depends only on the slot, the destination and the weight. So every broker agrees, whatever order the bindings came in;
a weight of a billion costs what 1 does; and a new binding takes keys from the others without moving any among them.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b
from math import log
from typing import Any

import msgspec

from redmq_server import Address, Message, router
from redmq_server.interfaces import Binding, IRouter, NearMiss, Result
from redmq_server.model.message import unchecked_headers

# Changing any of these, or `_digest`, moves keys between the channels of running systems.
SLOTS = 16_384
PRIME = 2**61 - 1

PROPERTIES = ("correlation_id", "message_id", "timestamp")


def _digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def _factor(data: bytes) -> int:
    return _digest(data) % (PRIME - 1) + 1


class Rendezvous:
    """One exchange's bindings, and the winners of the slots that have been drawn since they last changed."""

    def __init__(self) -> None:
        self.candidates: dict[Binding, tuple[int, float]] = {}
        self.winners: dict[int, Binding] = {}

    def winner(self, data: bytes) -> Binding:
        slot = _digest(data) % SLOTS
        if slot not in self.winners:
            draw = _factor(slot.to_bytes(4))
            lots = [log(seed * draw % PRIME / PRIME) / weight for seed, weight in self.candidates.values()]
            self.winners[slot] = list(self.candidates)[lots.index(max(lots))]
        return self.winners[slot]


@router.route(cache=True, bindings="one")
class hash:  # noqa: A001 (the class's name is the handler's)
    router: IRouter

    def __init__(self) -> None:
        self._exchanges: dict[str, Rendezvous] = {}

    def check_exchange(self, name: str, arguments: Mapping[str, Any]) -> None:
        if "hash-header" in arguments and "hash-property" in arguments:
            raise ValueError("hash-header and hash-property cannot both be set")
        if not isinstance(arguments.get("hash-header", ""), str):
            raise ValueError("hash-header must be the name of a header")
        if (wanted := arguments.get("hash-property", "correlation_id")) not in PROPERTIES:
            raise ValueError(f"hash-property must be one of {', '.join(PROPERTIES)}, not {wanted!r:.60}")

    def check_binding(self, binding: Binding) -> None:
        if not (binding.key.isascii() and binding.key.isdigit() and int(binding.key)):
            raise ValueError(f"the key is the weight, so it must be a whole number from 1 up, not {binding.key!r:.60}")

    def binding_added(self, binding: Binding) -> None:
        self.check_binding(binding)
        destination = binding.destination
        rendezvous = self._exchanges.setdefault(binding.exchange, Rendezvous())
        rendezvous.candidates[binding] = (
            _factor(f"{destination.kind}@{destination.name}".encode()),
            float(binding.key),
        )
        rendezvous.winners.clear()

    def binding_removed(self, binding: Binding) -> None:
        rendezvous = self._exchanges[binding.exchange]
        del rendezvous.candidates[binding]
        rendezvous.winners.clear()
        if not rendezvous.candidates:
            del self._exchanges[binding.exchange]

    def route(self, address: Address, message: Message) -> Result:
        rendezvous = self._exchanges.get(address.exchange)
        if rendezvous is None:
            return {}
        value = self._hashed(address, message)
        data = value.encode() if isinstance(value, str) else msgspec.msgpack.encode(value, order="deterministic")
        return {address: [rendezvous.winner(data).destination]}

    def explain(self, address: Address, message: Message) -> Iterator[NearMiss]:
        if self._hashed(address, message) is None:
            yield None, "the message lacks what this exchange hashes, and all such messages go to the same binding"

    def _hashed(self, address: Address, message: Message) -> Any:
        arguments = self.router.arguments(address.exchange)
        if "hash-header" in arguments:
            return unchecked_headers(message).get(arguments["hash-header"])
        if (name := arguments.get("hash-property")) is None:
            return address.key
        if name == "correlation_id":
            return message.correlation_id
        # AMQP readers are shown a native message's id as its `message_id`.
        return message.properties.get(name) if message.properties or name != "message_id" else message.id
