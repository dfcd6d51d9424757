"""The built-in commands. Each is an `ICommand`, and the first line of its docstring is its usage."""

from zope.interface import implementer

from redmq_server.interfaces import ICommand
from redmq_server.protocols.native.commands import (
    access,
    declarations,
    handshake,
    inspection,
    messages,
    multiplexed,
    policies,
)

COMMANDS: tuple[type, ...] = (
    *handshake.COMMANDS,
    *messages.COMMANDS,
    *declarations.COMMANDS,
    *inspection.COMMANDS,
    *access.COMMANDS,
    *policies.COMMANDS,
    *multiplexed.COMMANDS,
)

for _command in COMMANDS:
    implementer(ICommand)(_command)
