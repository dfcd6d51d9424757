"""Registers RedMQ's built-in handlers, for `getPlugins(IRoute)` and for the broker alike."""

from redmq_server.routing.handlers.broadcast import broadcast
from redmq_server.routing.handlers.channel import channel
from redmq_server.routing.handlers.direct import direct
from redmq_server.routing.handlers.fanout import fanout
from redmq_server.routing.handlers.hash import hash  # noqa: A004
from redmq_server.routing.handlers.headers import headers
from redmq_server.routing.handlers.topic import topic

__all__ = ["broadcast", "channel", "direct", "fanout", "hash", "headers", "topic"]
