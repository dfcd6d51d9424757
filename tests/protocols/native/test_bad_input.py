import contextlib
import random
import socket

import msgspec
import psutil
import pytest

from redmq_client import Client
from redmq_client.protocol.envelope import Extras, Send
from redmq_client.protocol.wire import Hello, Report, encode, pack
from redmq_server.protocols.native import COMMANDS
from tests.protocols.native.helpers import Raw
from tests.support.channels import listed
from tests.support.server import Server
from tests.support.wait import wait_until


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("strict"), "--login-seconds", 2) as server:
        yield server
        assert "Traceback" not in server.log


def multiplexed(server):
    raw = Raw(server.port)
    assert msgspec.msgpack.decode(raw.ask("MUX", 1, encode(Hello(f"{random.random()}"))))[0] == "welcome"
    return raw


def test_an_http_request_is_dropped_unread(server, client, name):
    with Raw(server.port) as raw:
        raw.write(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n", ("SEND", name, "smuggled"))
        assert raw.read() is EOFError
    assert listed(client, name) is None


def test_a_large_body_is_refused_before_it_is_sent_and_is_never_held(strict, name):
    memory = psutil.Process(strict.pid).memory_info
    with Raw(strict.port) as raw:
        assert raw.ask("SEND", name, bytes(2**20))[1] == 1
        before = memory().rss
        raw.write(pack("SEND", name, b"")[:-6] + b"$%d\r\n" % 2**27)
        assert raw.read() == f"-TOOLARGE the body has {2**27} bytes; the limit is {2**24}"
        for _ in range(127):
            raw.write(bytes(2**20))
        assert memory().rss < before + 2**25
        raw.write(bytes(2**20), b"\r\n")
        assert raw.ask("PING") == b"PONG"


def test_bad_arguments_are_named(server, name):
    cases = {
        "wrong number": ("SEND", name),
        "unknown option": ("SEND", name, "x", "COLOUR", "red"),
        "needs a value": ("SEND", name, "x", "TTL"),
        "delay": ("SEND", name, "x", "DELAY", "nan"),
        "JSON object": ("SEND", name, "x", "HEADERS", "[1]"),
        "nest": ("SEND", name, "x", "HEADERS", '{"a":' * 5000 + "1" + "}" * 5000),
        "not valid json": ("SEND", name, "{", "KIND", "json"),
        "UTF-8": ("SEND", b"\xff", "x"),
        "255": ("BIND", "x" * 256, "topic@a"),
        "MUX": ("MUXPING",),
    }
    with Raw(server.port) as raw:
        for cause, words in cases.items():
            assert cause in raw.ask(*words)
        assert "\n" not in raw.ask("no\r\n+OK")
        assert raw.ask("PING") == b"PONG"


def test_little_may_be_sent_before_a_login(strict):
    with Raw(strict.port) as raw:
        assert raw.ask("AUTH", "only-a-password").startswith("-INVALID")
        raw.write(b"*2\r\n$4\r\nECHO\r\n$20000\r\n")
        assert (raw.read(), raw.read()) == ("-LIMIT log in before sending more than 16384 bytes", EOFError)


def test_half_open_connections_are_closed_while_others_are_served(strict, name):
    with contextlib.ExitStack() as stack:
        pooled = stack.enter_context(Raw(strict.port))
        assert pooled.ask("PING") == b"PONG"
        stalled = [stack.enter_context(socket.create_connection(("127.0.0.1", strict.port), 30)) for _ in range(1000)]
        for each in stalled[::2]:
            each.sendall(b"*3\r\n$4\r\nSE")
        assert stack.enter_context(Client(strict.url)).send("x", name).routed == 1
        assert {each.recv(100) for each in stalled} == {b"-LIMIT no login within 2 s\r\n"}
        assert pooled.ask("SEND", name, "x")[1] == 1


def test_a_peer_that_never_reads_is_no_longer_read(strict):
    with Raw(strict.port) as raw:
        raw.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(2000):
                raw.write(("ECHO", bytes(2**16)))


def test_random_commands_get_answers_and_no_traceback(strict):
    chance = random.Random(2)
    spared = ("quit", "auth", "hello", "mux", "subscribe", "unsubscribe", "receive", "adduser", "passwd")
    names = [cls.__name__ for cls in COMMANDS if cls.__name__.lower() not in spared]
    words = [
        "",
        "0",
        "-1",
        "1e999",
        "9" * 30,
        "a",
        "topic@#",
        "@",
        "{}",
        '{"ttl":1e400}',
        "[",
        b"\xff",
        "x" * 300,
        "(",
        "\0",
    ]
    words += ["KEY", "TO", "exchange", "OPTIONS", "MODE", "private", "HEADERS", "ARGUMENTS", "TTL", "KIND", "ALTERNATE"]
    with Raw(strict.port) as raw:
        for _ in range(3000):
            command = chance.choice(names), *chance.choices(words, k=chance.randrange(6))
            assert raw.ask(*command) is not EOFError
            assert "Traceback" not in strict.log, command


def test_damaged_batches_and_reports_harm_only_their_connection(strict, name):
    chance = random.Random(3)
    headers, extras = msgspec.Raw(encode({"a": [1]})), Extras(ttl=5.0, dedupe="k")
    batch = encode([Send("channel", name, b"x", "text", "me", headers, extras), Send("", name, b"")])
    with Client(strict.url) as client:
        client.send_many([(b"x", name)] * 5)
        for _ in range(300):
            head, data = chance.choice([(("MUXSEND", 1, 1), batch), (("MUXREPORT",), encode([1, 0, 2, 1, [[1, 1]]]))])
            data = bytearray(data)
            data[chance.randrange(len(data))] = chance.randrange(256)
            with multiplexed(strict) as raw:
                raw.write(("MUXREAD", 1, name), (*head, bytes(data)), ("MUXCALL", 1, "QUIT"))
                while raw.read() is not EOFError:
                    pass
            assert "Traceback" not in strict.log, data
        for hostile in (
            b"\xdd\xff\xff\xff\xff",
            encode([Send("", name, b"", headers=msgspec.Raw(b"\x91" * 100_000 + b"\0"))]),
        ):
            with multiplexed(strict) as raw:
                assert raw.ask("MUXSEND", 1, 1, hostile).startswith("-PROTOCOL")
        wait_until(lambda: listed(client, name)["readers"] == 0)
        assert all(isinstance(message.headers, dict) for message in client.channel(name).messages(idle=0))


def test_one_hello_cannot_ask_for_many_logins(server):
    with Raw(server.port) as raw:
        assert raw.ask("HELLO", 2, *["AUTH", "guest", "guest"] * 2).startswith("-INVALID")
        assert raw.ask("HELLO", 2, "AUTH", "guest", "guest", "SETNAME", "me")[:2] == [b"server", b"redmq"]


def test_one_ack_cannot_name_any_number_of_brokers(server):
    with Raw(server.port) as raw:
        assert raw.ask("ACK", *(f"{node:x}-{'0' * 24}" for node in range(300))).startswith("-LIMIT")


def test_reports_cannot_go_on_acking_what_was_never_delivered(server, client, name):
    client.send("x", name)
    with multiplexed(server) as raw:
        raw.write(("MUXREAD", 1, name))
        assert msgspec.msgpack.decode(raw.ask("MUXCALL", 2, "MUXGET", 1))[0] == "delivery"
        raw.read()
        raw.write(*[("MUXREPORT", encode(Report(1, 0, 0, 0, [(2, 100_000)])))] * 2)
        assert raw.ask("MUXPING").startswith("-PROTOCOL")
