"""The HTTP front end: the console, RabbitMQ's management API, metrics and health checks."""

from collections.abc import Sequence
from typing import Any

from twisted.internet.protocol import Factory

from redmq_server.broker import Gateway
from redmq_server.protocols.connection import factory_of
from redmq_server.protocols.http.connection import Connection
from redmq_server.protocols.http.site import Site


def factory(broker: Gateway, host_names: Sequence[str]) -> "Factory[Any]":
    """`host_names` are those that a request may name, besides `localhost` and IP addresses."""
    site = Site(broker, host_names)
    return factory_of(lambda: Connection(broker, site.respond))
