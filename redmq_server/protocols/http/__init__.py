"""The HTTP front end: the console, RabbitMQ's management API, metrics and health checks."""

from collections.abc import Sequence
from typing import Any

from twisted.internet.protocol import Factory

from redmq_server.broker import Gateway
from redmq_server.protocols.connection import factory_of
from redmq_server.protocols.http.connection import Connection
from redmq_server.protocols.http.ports import Port
from redmq_server.protocols.http.site import Site

__all__ = ["Port", "factory"]


def factory(broker: Gateway, host_names: Sequence[str], ports: Sequence[Port] = ()) -> "Factory[Any]":
    """`host_names` are this broker's own, besides `localhost` and IP addresses. `ports` are all that it listens on."""
    site = Site(broker, host_names, ports)
    return factory_of(lambda: Connection(broker, site.respond))
