"""Every binding whose pattern matches the key."""

from collections.abc import Iterable

from redmq_server import Address, Message, router
from redmq_server.interfaces import Binding, NearMiss, Result
from redmq_server.routing.trie import Trie


@router.route(cache=True, bindings="each")
class topic:
    def __init__(self) -> None:
        self._tries: dict[str, Trie[Binding]] = {}

    def binding_added(self, binding: Binding) -> None:
        if binding.exchange not in self._tries:
            self._tries[binding.exchange] = Trie()
        self._tries[binding.exchange].add(binding.key, binding)

    def binding_removed(self, binding: Binding) -> None:
        trie = self._tries[binding.exchange]
        trie.remove(binding.key, binding)
        if not trie:
            del self._tries[binding.exchange]

    def route(self, address: Address, message: Message) -> Result:
        trie = self._tries.get(address.exchange)
        return {} if trie is None else {address: [binding.destination for binding in trie.match(address.key)]}

    def explain(self, address: Address, message: Message) -> Iterable[NearMiss]:
        trie = self._tries.get(address.exchange)
        return () if trie is None else trie.near(address.key)
