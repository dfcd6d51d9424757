"""The routes of the rows `plugin`, `changed` and `reload`."""

from redmq_server import Address, Channel, Message, router
from redmq_server.interfaces import Binding


@router.route
class benchroute:
    """A plain `def` that does no I/O, and does not promise so."""

    def route(self, address: Address, message: Message) -> dict[Address, list[Channel]]:
        return {address: [Channel(f"{address.exchange}.0")]}


@router.route
class benchchange:
    """Blanks all of a body but its number."""

    def route(self, address: Address, message: Message) -> dict[Address, list[object]]:
        blanked = message.replace(body=message.body[:8].ljust(len(message.body)))
        return {address: [Channel(f"{address.exchange}.0").with_message(blanked)]}


@router.route(pure=True, bindings="each")
class benchbound:
    """Follows the binding whose key has the same device as the message's."""

    def __init__(self) -> None:
        self._by_device: dict[str, Binding] = {}

    def binding_added(self, binding: Binding) -> None:
        self._by_device[binding.key.rpartition(".")[0]] = binding

    def binding_removed(self, binding: Binding) -> None:
        del self._by_device[binding.key.rpartition(".")[0]]

    def route(self, address: Address, message: Message) -> dict[Address, list[object]]:
        return {address: [self._by_device[address.key.rpartition(".")[0]].destination]}
