"""What a careless or broken HTTP client can cost the broker."""

import asyncio
import json
import logging
import random
import socket
from contextlib import ExitStack

import pytest
from twisted.internet.address import IPv4Address
from twisted.internet.error import ConnectionDone
from twisted.internet.testing import StringTransport
from twisted.python.failure import Failure

from redmq_server.broker import Broker
from redmq_server.model.limits import Limits
from redmq_server.protocols import http as web
from redmq_server.protocols.http.api import ROUTES
from redmq_server.routing import load_plugins
from redmq_server.store.redis import in_memory
from tests.protocols.http.api import Api, basic
from tests.support.server import Server
from tests.support.wait import wait_until

LOGIN = f"Host: localhost\r\nAuthorization: {basic()}\r\n"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    options = ("--login-seconds", "2", "--http-host-name", "MQ.example.com")
    with Server(tmp_path_factory.mktemp("strict"), *options) as server:
        yield server
        assert "Traceback" not in server.log


def connect(server):
    return socket.create_connection(("127.0.0.1", server.http_port), timeout=60)


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read().decode()


def exchange(server, text):
    with connect(server) as connection:
        connection.sendall(text.encode())
        return read_to_end(connection)


def test_a_configured_host_name_is_served_and_another_is_told_the_cure(strict):
    assert Api(strict).request("GET", "whoami", Host="mq.example.com:443").status == 200
    assert "--http-host-name" in Api(strict).request("GET", "whoami", Host="other.example.com").reason
    assert Api(strict).request("GET", "/readyz", Host="other.example.com").status == 200


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("POST /api/definitions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n", 401),
        (f"POST /api/definitions HTTP/1.1\r\n{LOGIN}Content-Length: 999999999\r\n\r\n", 413),
        (f"PUT /api/vhosts/v HTTP/1.1\r\n{LOGIN}Transfer-Encoding: chunked\r\n\r\nffffff\r\n{' ' * 2**21}", 413),
        (f"GET / HTTP/1.1\r\nHost: localhost\r\nCookie: {'x' * 20_000}\r\n\r\n", 431),
        (f"GET /{'x' * 200_000}", 431),
        (f"PUT /api/vhosts/v HTTP/1.1\r\n{LOGIN}Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n", 400),
        ("GET /%ff HTTP/1.1\r\nHost: localhost\r\n\r\n", 400),
        ("AMQP\0\0\x09\x01\r\n\r\n", 400),
    ],
    ids=["stranger's body", "long body", "endless body", "long header", "endless line", "two lengths", "bytes", "junk"],
)
def test_the_refusal_comes_without_waiting_for_the_rest(strict, text, status):
    assert exchange(strict, text).startswith(f"HTTP/1.1 {status} ")


@pytest.mark.parametrize("path", ["/../__init__.py", "/%2e%2e/site.py", "/js/..%2f..%2fsite.py", "//etc/passwd", "/js"])
def test_only_the_consoles_files_are_served(strict, path):
    assert Api(strict).request("GET", path).status == 404


def test_pipelined_requests_are_answered_in_order(strict):
    text = "HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET /api/whoami HTTP/1.1\r\nHost: localhost\r\n\r\n"
    answers = exchange(strict, f"{text}GET /api/whoami HTTP/1.1\r\n{LOGIN}Connection: close\r\n\r\n").split("HTTP/1.1 ")
    assert [answer[:3] for answer in answers[1:]] == ["200", "401", "200"]


def test_a_body_is_asked_for_once_the_login_is_good(strict):
    with connect(strict) as connection:
        head = (
            f"PUT /api/queues/%2F/q HTTP/1.1\r\n{LOGIN}Expect: 100-continue\r\nConnection: close\r\nContent-Length: 2"
        )
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(b"{}")
        assert read_to_end(connection).startswith("HTTP/1.1 201")


def test_past_the_connection_limit_the_refusal_is_clear_and_it_passes(start_server):
    server = start_server("--max-connections", "3", "--login-seconds", "120")
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(connect(server))
        answer = Api(server).request("GET", "whoami")
        assert (answer.status, answer.reason) == (503, "the broker has 3 connections, which is its limit")
    wait_until(lambda: Api(server).request("GET", "whoami").status == 200)


class Wire(StringTransport):
    """A socket whose client hangs up at the first answer, or when the server wants more than it has."""

    def __init__(self, factory, data):
        super().__init__(peerAddress=IPv4Address("TCP", "127.0.0.1", 1))
        self.data, self.finished = data, asyncio.get_running_loop().create_future()
        self.protocol = factory.buildProtocol(None)
        self.protocol.makeConnection(self)

    def resumeProducing(self):
        data, self.data = self.data, b""
        if data:
            self.protocol.dataReceived(data)
        elif not self.finished.done():
            self.protocol.connectionLost(Failure(ConnectionDone()))
            self.finished.set_result(self.value())


def in_process(caplog, requests):
    """The status of each request, from a broker in this process, which is many times quicker than sockets."""

    async def run():
        broker = Broker(in_memory(), load_plugins([]), Limits())
        await broker.start()
        try:
            factory = web.factory(broker, ())
            return [(await Wire(factory, data).finished)[9:12] for data in requests]
        finally:
            await broker.stop()
            await broker.link.close()

    statuses = asyncio.run(run())
    assert [record.exc_text for record in caplog.records if record.levelno >= logging.ERROR] == []
    return statuses


ODDITIES = [None, True, -1, 2**64, 1.5, "", "q", "\ud800", "(", "x" * 300, [], [1], {}, {"q": {"q": []}}, {"\ud800": 1}]
GOOD = {
    "type": "topic",
    "durable": True,
    "routing_key": "q",
    "payload": "",
    "ackmode": "ack_requeue_true",
    "count": 1,
    "configure": ".*",
    "write": ".*",
    "read": ".*",
    "pattern": "^p",
    "definition": {"max-length": 1},
    "tags": "",
    "arguments": {"x-max-length": 9, "x-dead-letter-exchange": "x", "x-match": "any", "alternate-exchange": "x"},
    "properties": {"headers": {"CC": ["q"]}, "expiration": "9000", "priority": 1, "reply_to": "q"},
    "redmq": {"native": True, "options": {"dead_letter": ["x", None], "ttl": 9}, "arguments": None},
    "name": "q",
    "vhost": "/",
    "user": "q",
    "source": "topic",
    "destination": "q",
    "password_hash": "",
}


def warped(chance, value):
    if isinstance(value, dict) and value and chance.random() < 0.9:
        key = chance.choice(list(value))
        return value | {key: warped(chance, value[key])}
    return chance.choice(ODDITIES)


@pytest.mark.parametrize("count", [600, pytest.param(10_000, marks=pytest.mark.slow)])
def test_odd_values_from_a_logged_in_user_are_refused_without_a_traceback(caplog, count):
    chance = random.Random(2)
    names = ["q", "q", "q", "topic", "", "%00", "amq.default", "x" * 300]
    parameters = ["page", "page_size", "sort", "columns", "name", "start", "count", "if-empty", "use_regex=1&name"]
    values = ["1", "-1", "", "true", "(", "a.b", "messages", "arguments", "9" * 30]

    def request():
        route = chance.choice(ROUTES.table)
        chosen = {"{vhost}": chance.choice(["%2F"] * 9 + names), "{letter}": chance.choice("qqebz")}
        path = "/".join(chosen.get(part, chance.choice(names) if "{" in part else part) for part in route.segments)
        query = f"{chance.choice(parameters)}={chance.choice(values)}"
        body = warped(chance, GOOD)
        if path.startswith("definitions"):
            sections = ["vhosts", "users", "permissions", "policies", "exchanges", "queues", "bindings", "parameters"]
            body = {chance.choice(sections): chance.choice([[body], [body], body])}
        text = json.dumps(body)
        return (
            f"{route.method} /api/{path}?{query} HTTP/1.1\r\n{LOGIN}Content-Length: {len(text)}\r\n\r\n{text}".encode()
        )

    statuses = in_process(caplog, (request() for _ in range(count)))
    assert set(statuses) >= {b"200", b"201", b"204", b"400", b"404"}
    assert b"500" not in statuses
