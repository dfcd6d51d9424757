"""The client's methods that need no channel, which the blocking and the asyncio client share."""

from typing import Any, Unpack

from redmq_client.admin.access import AccessCommands
from redmq_client.admin.costs import CostCommands
from redmq_client.admin.jobs import JobCommands
from redmq_client.admin.topology import TopologyCommands
from redmq_client.core.operation import Op, operation
from redmq_client.outgoing import Address, Receipt, SendOptions
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.wire import Argument


class BaseClient(TopologyCommands, JobCommands, AccessCommands, CostCommands):
    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._connection.location}>"

    @property
    def user(self) -> str:
        return self._connection.location.user or "guest"

    @property
    def max_body_bytes(self) -> int:
        """The broker's limit, once connected."""
        return self._connection.sender.limits.max_body_bytes

    @operation
    def call(self, command: str, *arguments: Argument) -> Op[Any]:
        """Run any command, such as a plugin's. It is not repeated if the connection is lost."""
        if not all(isinstance(argument, Argument) for argument in arguments):
            raise Invalid("a command's arguments must be text, bytes or numbers")
        return (yield from self._connection.calls.ask(command, *arguments, repeatable=False))

    @operation
    def send(self, body: Any, address: Address, **options: Unpack[SendOptions]) -> Op[Receipt]:
        """Send from no channel, and return once the message is stored."""
        return self._connection.sender.send(body, address, None, options)
