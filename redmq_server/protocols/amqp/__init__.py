"""The AMQP 0-9-1 front end. In this package a *channel* is AMQP's, and the broker's channels are *queues*."""

from redmq_server.protocols.amqp.connection import Factory as factory

__all__ = ["factory"]
