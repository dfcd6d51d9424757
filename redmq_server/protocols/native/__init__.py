"""The native front end: RESP for any Redis client, and a multiplexed mode of it for `redmq_client`."""

from redmq_server.protocols.native.commands import COMMANDS
from redmq_server.protocols.native.connection import Factory as factory

__all__ = ["COMMANDS", "factory"]
