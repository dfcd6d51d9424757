"""Readers that stop reading or vanish, and writers that Redis has no room for."""

import ctypes
import fcntl
import socket
import struct
import sys
import termios
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from redmq_client import Client
from redmq_client.protocol.wire import Hello, Report, encode
from tests.protocols.native.helpers import Raw
from tests.support.channels import counts, listed
from tests.support.redis import RedisServer
from tests.support.wait import wait_until


def test_a_reader_that_does_not_read_its_socket_is_given_no_more(server, client, name):
    client.send_many([(bytes(2**16), name)] * 1000)
    with Raw(server.port) as raw:
        raw.ask("MUX", 1, encode(Hello(name)))
        raw.write(("MUXREAD", 1, name), ("MUXREPORT", encode(Report(1, handed=0, credit=1000, settled=0))))
        wait_until(lambda: counts(client, name)[1])
        assert len(list(client.channel(name).messages(limit=500, idle=30))) == 500
    client.delete_channel(name)


def test_a_subscriber_that_does_not_read_is_disconnected_with_a_reason(server, client, name):
    with Raw(server.port) as raw, client.listen(f"broadcast@{name}") as witness:
        raw.ask("SUBSCRIBE", f"broadcast@{name}")
        for _ in range(60):
            client.send(bytes(2**20), f"broadcast@{name}")
            assert witness.receive(30)
        while isinstance(reply := raw.read(), list):
            pass
        assert (reply.split()[0], raw.read()) == ("-LIMIT", EOFError)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a socket filter")
@pytest.mark.parametrize("delivering", [False, True])
def test_the_messages_of_a_reader_whose_machine_vanished_return(server, client, name, delivering):
    client.channel(name, backoff=0).send("held", name)
    with Raw(server.port) as raw, Client(server.url) as rescuer:
        raw.ask("RECEIVE", name, 30)
        raw.write(("RECEIVE", name, 600))
        wait_until(lambda: listed(client, name)["readers"])
        # A machine that has vanished does not retransmit either.
        wait_until(lambda: fcntl.ioctl(raw.socket, termios.TIOCOUTQ, bytes(4)) == bytes(4))
        # A filter of one instruction, which drops every packet that comes to this socket.
        program = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
        raw.socket.setsockopt(socket.SOL_SOCKET, 26, struct.pack("HP", 1, ctypes.addressof(program)))
        if delivering:
            client.send("unacknowledged", name)
        assert rescuer.channel(name).receive(40).body == "held"


@pytest.fixture
def redis_without_archive(tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        yield redis


def test_acks_get_through_while_the_same_client_is_stuck_on_a_full_redis(redis_without_archive, start_server, name):
    server = start_server("--wait-seconds", 120, redis=redis_without_archive)
    with Client(server.url) as client, client.channel(name) as channel, ThreadPoolExecutor(8) as pool:
        client.send_many([(bytes(2**14), name)] * 1000)
        redis = server.redis()
        redis.config_set("maxmemory", redis.info("memory")["used_memory"] - 2**21)
        wait_until(lambda: wait([pool.submit(client.send, b"", f"{name}.probe")], timeout=1).not_done)
        # Together, more than the broker would read from one connection.
        senders = [pool.submit(client.send_many, [(b"", f"{name}.more")] * 1000) for _ in range(6)]
        assert not wait(senders, timeout=0.5).done
        for message in channel.messages(limit=1000):
            message.ack()
        assert [sender.result(60).sent for sender in senders] == [1000] * 6
