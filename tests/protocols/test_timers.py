"""The deadlines of each protocol's connections, on a clock that the tests move."""

import socket

import pytest

from redmq_server.protocols.amqp.codec import frames
from redmq_server.protocols.http.connection import TRANSFER_SECONDS
from tests.protocols.amqp.wire import END_OF_STREAM, Wire, publish_frames
from tests.protocols.clocked import LOGIN_SECONDS, ClockedBroker
from tests.protocols.http.api import basic
from tests.protocols.native.helpers import Raw
from tests.support.wait import wait_until

NO_LOGIN = f"no login within {LOGIN_SECONDS} s"


@pytest.fixture
def broker():
    with ClockedBroker() as broker:
        yield broker


def test_an_amqp_handshake_that_stalls_at_any_step_is_ended(broker):
    with Wire(broker.amqp_port) as greeted, Wire(broker.amqp_port) as logged_in, Wire(broker.amqp_port) as opened:
        greeted.greet()
        logged_in.log_in()
        opened.open()
        broker.advance(LOGIN_SECONDS)
        for wire in greeted, logged_in:
            assert NO_LOGIN in wire.read().fields["reply_text"]
        broker.advance(1)
        assert (greeted.read(), logged_in.read()) == (END_OF_STREAM, END_OF_STREAM)
        assert opened.call(1, "channel.open").name == "channel.open-ok"


def test_heartbeats_keep_a_connection_and_silence_ends_it(broker):
    with Wire(broker.amqp_port) as silent, Wire(broker.amqp_port) as beating:
        for wire in silent, beating:
            wire.open(heartbeat=100)
            wire.call(1, "channel.open")
        silent.call(1, "queue.declare", queue="q")
        silent.write(publish_frames(1, b"held", routing_key="q"))
        assert silent.call(1, "basic.get", queue="q").body == b"held"
        for half_intervals in range(1, 7):
            beating.write(frames.HEARTBEAT_FRAME)
            broker.advance(50)
            if half_intervals in (2, 3):
                assert silent.read_bytes(8) == frames.HEARTBEAT_FRAME
        assert silent.read() == END_OF_STREAM
        assert wait_until(lambda: beating.call(1, "basic.get", queue="q").body) == b"held"


def test_a_native_client_that_never_logs_in_is_ended_unless_it_idles_as_a_guest(broker):
    with Raw(broker.port) as silent, Raw(broker.port) as midway, Raw(broker.port) as pooled:
        midway.write(b"*3\r\n$4\r\nSE")
        assert pooled.ask("PING") == b"PONG"
        broker.advance(LOGIN_SECONDS)
        for raw in silent, midway:
            assert (raw.read(), raw.read()) == (f"-LIMIT {NO_LOGIN}", EOFError)
        assert pooled.ask("SEND", "q", "x")[1] == 1


def http_connection(broker, text):
    connection = socket.create_connection(("127.0.0.1", broker.http_port), 30)
    connection.sendall(text.encode())
    return connection


def test_slow_http_headers_are_refused_and_an_idle_connection_is_closed(broker):
    whole = "HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with http_connection(broker, "GET / HTTP/1.1\r\nHo") as slow, http_connection(broker, whole) as idle:
        assert idle.recv(4096).startswith(b"HTTP/1.1 200")
        broker.advance(LOGIN_SECONDS)
        assert slow.recv(4096).startswith(b"HTTP/1.1 408")
        assert idle.recv(4096) == b""


def test_a_slow_http_body_is_refused(broker):
    headers = f"Host: localhost\r\nAuthorization: {basic()}\r\nExpect: 100-continue\r\nContent-Length: 2"
    with http_connection(broker, f"PUT /api/queues/%2F/q HTTP/1.1\r\n{headers}\r\n\r\n") as slow:
        assert slow.recv(4096).startswith(b"HTTP/1.1 100")
        broker.advance(TRANSFER_SECONDS)
        assert slow.recv(4096).startswith(b"HTTP/1.1 408")
