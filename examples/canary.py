"""Send a share of the messages to the bindings with the key `canary`, and the rest to those with `stable`.

redmq serve --plugins examples/canary.py
redmq declare exchange checkout canary --argument percent=5
redmq bind checkout-v1 checkout@stable
redmq bind checkout-v2 checkout@canary
redmq declare exchange checkout canary --argument percent=50
"""

from zlib import crc32

from redmq_server import router


def percent(arguments):
    """The command line gives it as text."""
    return float(str(arguments.get("percent", 0)))


@router.route(pure=True, bindings="one")
class canary:
    def check_exchange(self, name, arguments):
        if not 0 <= percent(arguments) <= 100:
            raise ValueError("percent must be a number from 0 to 100")

    def check_binding(self, binding):
        if binding.key not in ("stable", "canary"):
            raise ValueError("the key must be stable or canary")

    def route(self, address, message):
        # A hash and not a random number, so that a group stays on one side, and so does a send that is repeated.
        draw = crc32((message.group or message.id).encode()) % 10_000 / 100
        side = "canary" if draw < percent(self.router.arguments(address.exchange)) else "stable"
        bindings = self.router.bindings(address.exchange)
        return {address: [binding.destination for binding in bindings if binding.key == side]}
