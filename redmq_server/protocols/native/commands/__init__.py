"""The built-in commands. Each is an `ICommand`, and the first line of its docstring is its usage."""

from redmq_server.plugins.decorators import router
from redmq_server.protocols.native.commands import (
    access,
    costs,
    declarations,
    handshake,
    inspection,
    intake,
    jobs,
    messages,
    multiplexed,
    policies,
    streams,
)

COMMANDS: tuple[type, ...] = (
    *handshake.COMMANDS,
    *messages.COMMANDS,
    *declarations.COMMANDS,
    *inspection.COMMANDS,
    *access.COMMANDS,
    *intake.COMMANDS,
    *jobs.COMMANDS,
    *streams.COMMANDS,
    *policies.COMMANDS,
    *costs.COMMANDS,
    *multiplexed.COMMANDS,
)

for _command in COMMANDS:
    router.command(pure=getattr(_command, "pure", False))(_command)
