"""The native front end: RESP for any Redis client, and a multiplexed mode of it for `redmq_client`."""

import itertools
from typing import Any

from twisted.internet.protocol import Factory

from redmq_server.broker import Gateway
from redmq_server.protocols.connection import factory_of
from redmq_server.protocols.native.commands import COMMANDS
from redmq_server.protocols.native.connection import Connection
from redmq_server.protocols.native.dispatch import Commands
from redmq_server.protocols.native.settling import Settler

__all__ = ["COMMANDS", "factory"]


def factory(broker: Gateway) -> "Factory[Any]":
    commands, settler, numbers = Commands(broker, COMMANDS), Settler(broker), itertools.count(1)
    return factory_of(lambda: Connection(broker, commands, settler, next(numbers)))
