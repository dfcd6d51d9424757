"""Every binding whose key equals the key."""

from collections.abc import Iterator
from itertools import islice

from redmq_server import Address, Message, router
from redmq_server.interfaces import Binding, NearMiss, Result
from redmq_server.routing.multimap import MultiMap
from redmq_server.routing.near_misses import distance, quote, spellings, wanted

MAX_KEYS_COMPARED = 200


@router.route(cache=True, bindings="each")
class direct:
    def __init__(self) -> None:
        self._indexes: dict[str, MultiMap[str, Binding]] = {}

    def binding_added(self, binding: Binding) -> None:
        self._indexes.setdefault(binding.exchange, MultiMap()).add(binding.key, binding)

    def binding_removed(self, binding: Binding) -> None:
        index = self._indexes[binding.exchange]
        index.discard(binding.key, binding)
        if not index:
            del self._indexes[binding.exchange]

    def route(self, address: Address, message: Message) -> Result:
        index = self._indexes.get(address.exchange)
        return {address: [binding.destination for binding in index.get(address.key, ())] if index else []}

    def explain(self, address: Address, message: Message) -> Iterator[NearMiss]:
        key, index = address.key, self._indexes.get(address.exchange, MultiMap())
        candidates = dict.fromkeys([*spellings(key), *islice(index, MAX_KEYS_COMPARED)])
        others = [other for other in candidates if other != key and other in index]
        for other in sorted(others, key=lambda other: distance(key, other)):
            reason = f"the key is {quote(key)}, the binding wants {wanted(other)}"
            if {"*", "#"} & set(other.split(".")):
                reason += ", letter for letter: only a topic exchange has wildcards"
            for binding in index[other]:
                yield binding, reason
