"""Stalled connections and malformed input, on each port of a broker that the kernel holds to a cap on memory."""

import contextlib
import random
import re
import resource
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_server.protocols.amqp.codec import frames
from tests.auth.doors import Login
from tests.protocols.amqp.mangling import conversation, mangle
from tests.protocols.amqp.wire import END_OF_STREAM, Wire
from tests.protocols.http.mangling import REQUESTS, mangle_lines
from tests.protocols.native.test_parser import STREAM
from tests.support.server import Server
from tests.support.wait import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process")

# An idle broker has about 55 MiB of data, and a check of a password takes 46 MiB more.
CAP_BYTES = 256 * 2**20
LANES = 4
CONVERSATIONS = [conversation(f"mangled{number}") for number in range(20)]

# By port: the start of something that is never finished, and the refusal that ends it.
STALLS = {
    "port": (b"*2\r\n$4\r\nECHO\r\n$15000\r\n", b"-LIMIT no login within 2 s"),
    "amqp_port": (frames.PROTOCOL_HEADER + frames.FRAME_START.pack(frames.METHOD, 0, 4000), b"no login within 2 s"),
    "http_port": (b"GET /", b"HTTP/1.1 408 "),
}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with Server(tmp_path_factory.mktemp("capped"), "--login-seconds", 2) as server:
        # Its Redis has started already, and so does not inherit this.
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        yield server


def assert_serving(server, name):
    """A message goes in through each port."""
    guest = Login(server, "guest", "guest", "/")
    with guest.client() as client, client.channel(name) as channel, guest.amqp() as connection:
        channel.send(b"native", name)
        publisher = connection.channel()
        publisher.confirm_delivery()
        publisher.basic_publish("", name, b"amqp")
        guest.http("POST", "exchanges/VHOST/amq.default/publish", {"routing_key": name, "payload": "http"})
        for body in b"native", b"amqp", b"http":
            with channel.receive(30) as message:
                assert message.body == body
    assert not re.search("Traceback|MemoryError", server.log), server.log[-5000:]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def read_to_end(connection):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(2**16):
            data += more
    return data


@pytest.mark.parametrize("port", STALLS)
def test_a_thousand_half_open_or_trickling_connections_are_cut_off_while_others_are_served(capped, port, name):
    opening, refusal = STALLS[port]
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(connect(getattr(capped, port))) for _ in range(1000)]
        stalled, trickling = crowd[1::3], set(crowd[2::3])
        for connection in *stalled, *trickling:
            connection.sendall(opening + b"x" * (3000 if port == "amqp_port" else 10_000))
        assert_serving(capped, name)

        def all_cut_off():
            for connection in list(trickling):
                try:
                    connection.send(b"x")
                except OSError:
                    trickling.remove(connection)
            return not trickling

        wait_until(all_cut_off, timeout=90)
        assert all(refusal in read_to_end(connection) for connection in stalled)
        assert all(len(read_to_end(connection)) < 200 for connection in crowd[::3])
    assert_serving(capped, name)


def say(port, data):
    with connect(port) as connection:
        with contextlib.suppress(OSError):
            connection.sendall(data)
            # A mangled size can leave the broker waiting for more.
            connection.shutdown(socket.SHUT_WR)
        return read_to_end(connection)


def native(server, chance):
    """Each of these sends one malformed input on a connection of its own, and returns the kinds of refusal."""
    return set(re.findall(rb"^-([A-Z]+) ", say(server.port, mangle_lines(chance, STREAM)), re.MULTILINE))


def http(server, chance):
    return {say(server.http_port, mangle_lines(chance, chance.choice(REQUESTS)))[9:12]}


def amqp(server, chance):
    steps = chance.choice(CONVERSATIONS)
    at = chance.randrange(len(steps))
    mangled = mangle(chance, steps[at])
    # Frames and methods are parsed alike before a login, where no time goes on Redis.
    logged_in = chance.random() < 0.1
    with Wire(server.amqp_port) as wire:
        if logged_in:
            wire.open()
            wire.write(b"".join([frames.method_frame(1, "channel.open"), *steps[:at], mangled, *steps[at + 1 :][:2]]))
            wire.send(0, "connection.close")
        else:
            wire.write(frames.PROTOCOL_HEADER + mangled)
        with contextlib.suppress(OSError):
            wire.socket.shutdown(socket.SHUT_WR)
        return {event.fields.get("reply_code") for event in iter(wire.read, END_OF_STREAM)}


@pytest.mark.parametrize("count", [1000, pytest.param(100_000, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
@pytest.mark.parametrize(
    ("visit", "expected"), [(native, {b"PROTOCOL"}), (amqp, {501, 504}), (http, {b"400", b"401", b"403", b"405"})]
)
def test_malformed_inputs_leave_it_serving_others(capped, name, visit, expected, count):
    def lane(seed):
        chance = random.Random(seed)
        return {answer for _ in range(count // LANES) for answer in visit(capped, chance)}

    with ThreadPoolExecutor(LANES) as pool:
        lanes = pool.map(lane, range(LANES))
        assert_serving(capped, name)
        assert set().union(*lanes) >= expected
    assert_serving(capped, name)
