"""The route of the `plugin` row: a plain `def` that does no I/O, and does not promise so."""

from redmq_server import Address, Channel, Message, router


@router.route
class benchroute:
    def route(self, address: Address, message: Message) -> dict[Address, list[Channel]]:
        return {address: [Channel(f"{address.exchange}.0")]}
