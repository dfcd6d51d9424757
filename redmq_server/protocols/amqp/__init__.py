"""The AMQP 0-9-1 front end. In this package a *channel* is AMQP's, and the broker's channels are *queues*."""

from typing import Any

from twisted.internet.protocol import Factory

from redmq_server.broker import Gateway
from redmq_server.protocols.amqp.connection import Connection
from redmq_server.protocols.connection import factory_of

__all__ = ["factory"]


def factory(broker: Gateway) -> "Factory[Any]":
    return factory_of(lambda: Connection(broker))
