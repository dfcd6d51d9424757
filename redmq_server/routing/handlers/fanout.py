"""Every binding, whatever the key."""

from redmq_server import Address, Message, router
from redmq_server.interfaces import IRouter, Result


@router.route(cache=True, bindings="each", ignores_key=True)
class fanout:
    router: IRouter

    def route(self, address: Address, message: Message) -> Result:
        return {address: [binding.destination for binding in self.router.bindings(address.exchange)]}
