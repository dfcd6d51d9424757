from redmq_server import Broadcast, Channel, Exchange, router


@router.route
class naming:
    """Sends to whatever the key names: `channel:x`, `broadcast:x` or `exchange:x@y`."""

    def route(self, address, message):
        kind, _, name = address.key.partition(":")
        return {address: [{"channel": Channel, "broadcast": Broadcast, "exchange": Exchange}[kind](name)]}
