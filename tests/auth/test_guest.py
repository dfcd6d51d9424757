"""`guest` from another machine. The broker is in this process, and its transports only claim to be from elsewhere."""

import asyncio
import re

import pytest
from twisted.internet.address import IPv4Address, IPv6Address
from twisted.internet.testing import StringTransport

from redmq_client.protocol.wire import Hello, encode, pack
from redmq_server.auth import logins
from redmq_server.broker import Broker
from redmq_server.model.limits import Limits
from redmq_server.protocols import amqp, native
from redmq_server.protocols import http as web
from redmq_server.protocols.amqp.codec.frames import PROTOCOL_HEADER, method_frame
from redmq_server.routing import load_plugins
from redmq_server.store.redis import in_memory
from tests.protocols.amqp.wire import CAPABILITIES
from tests.protocols.http.api import basic

REFUSAL = re.compile(b"guest.* only (from this|on the broker's) machine")
LOCAL = {"127.0.0.1": True, "::1": True, "::ffff:127.0.0.9": True}
LOCAL |= {"192.0.2.1": False, "2001:db8::1": False, "::ffff:192.0.2.1": False}
START_OK = {"client_properties": {"capabilities": CAPABILITIES}, "mechanism": "PLAIN", "response": b"\0guest\0guest"}


def http(broker):
    return web.factory(broker, ())


# The front end, what a client says to it, and a part of the answer if it is let in.
LOGINS = {
    "no credentials": (native.factory, pack("CHANNELS"), b"[]"),
    "AUTH": (native.factory, pack("AUTH", "guest", "guest"), b"+OK"),
    "HELLO": (native.factory, pack("HELLO", 3, "AUTH", "guest", "guest"), b"proto"),
    "Python client": (native.factory, pack("MUX", 1, encode(Hello("client"))), b"welcome"),
    "AMQP": (amqp.factory, PROTOCOL_HEADER + method_frame(0, "connection.start-ok", **START_OK), b"\0\x0a\0\x1e"),
    "API": (http, f"GET /api/whoami HTTP/1.0\r\nAuthorization: {basic()}\r\n\r\n".encode(), b"200 OK"),
    "scrape": (http, b"GET /metrics HTTP/1.0\r\n\r\n", b"200 OK"),
}


@pytest.mark.parametrize("way", LOGINS)
def test_guest_is_let_in_only_from_a_loopback_address(monkeypatch, way):
    monkeypatch.setattr(logins, "FAILURE_SECONDS", 0)
    factory, request, welcome = LOGINS[way]

    async def is_let_in(broker, host):
        transport = StringTransport(peerAddress=(IPv6Address if ":" in host else IPv4Address)("TCP", host, 1))
        protocol = factory(broker).buildProtocol(transport.getPeer())
        protocol.makeConnection(transport)
        protocol.dataReceived(request)
        async with asyncio.timeout(30):
            while welcome not in transport.value() and not REFUSAL.search(transport.value()):
                await asyncio.sleep(0.001)
        return not REFUSAL.search(transport.value())

    async def run():
        broker = Broker(in_memory(), load_plugins([], extra=native.COMMANDS), Limits())
        await broker.start()
        try:
            return {host: await is_let_in(broker, host) for host in LOCAL}
        finally:
            await broker.stop()
            await broker.link.close()

    assert asyncio.run(run()) == LOCAL
