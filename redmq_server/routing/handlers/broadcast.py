"""The broadcast that the key names."""

from collections.abc import Iterator

from redmq_server import Address, Broadcast, Message, router
from redmq_server.interfaces import NearMiss, Result


@router.route(cache=True, bindings="none")
class broadcast:
    def route(self, address: Address, message: Message) -> Result:
        return {address: [Broadcast(address)]} if address.key else {}

    def explain(self, address: Address, message: Message) -> Iterator[NearMiss]:
        if not address.key:
            yield None, "the key is empty, so it names no broadcast"
