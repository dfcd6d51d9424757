"""Readers that stop reading, or vanish."""

import ctypes
import socket
import struct
import sys

import pytest

from redmq_client import Client
from redmq_client.wire import Hello, Report, encode
from tests.client.helpers import counts, listed
from tests.native.helpers import Raw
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
    with Raw(server.port) as raw:
        raw.ask("SUBSCRIBE", f"broadcast@{name}")
        for _ in range(60):
            client.send(bytes(2**20), f"broadcast@{name}")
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
        # A filter of one instruction, which drops every packet that comes to this socket.
        program = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
        raw.socket.setsockopt(socket.SOL_SOCKET, 26, struct.pack("HP", 1, ctypes.addressof(program)))
        if delivering:
            client.send("unacknowledged", name)
        assert rescuer.channel(name).receive(40).body == "held"
