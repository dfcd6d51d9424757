"""The HTTP front end: the console, RabbitMQ's management API, metrics and health checks."""

from collections.abc import Sequence

from twisted.internet.protocol import Factory

from redmq_server.broker import Gateway
from redmq_server.protocols.http.connection import Connection
from redmq_server.protocols.http.site import Site


def factory(broker: Gateway, host_names: Sequence[str]) -> "Factory[Connection]":
    """`host_names` are those that a request may name, besides `localhost` and IP addresses."""
    site = Site(broker, host_names)
    made = Factory.forProtocol(lambda: Connection(broker, site.respond))
    made.noisy = False
    return made
