"""A bare AMQP connection, which sends whatever it is told to and shows every frame that comes back."""

import socket
from typing import NamedTuple

from redmq_server.model.amqp.fields import encode_table
from redmq_server.model.amqp.properties import join_properties
from redmq_server.protocols.amqp.codec import frames
from redmq_server.protocols.amqp.codec.methods import decode_method

CAPABILITIES = {"authentication_failure_close": True, "consumer_cancel_notify": True, "connection.blocked": True}
WITH_CONTENT = {"basic.deliver", "basic.return", "basic.get-ok"}


class Event(NamedTuple):
    channel: int
    name: str
    fields: dict
    properties: bytes | None = None
    body: bytes | None = None


END_OF_STREAM = Event(0, "end of stream", {})


def pack_properties(headers=None, **properties):
    return join_properties(properties | {"headers": None if headers is None else encode_table(headers)})


def publish_frames(channel, body=b"", properties=b"\0\0", frame_max=131072, **fields):
    method = frames.method_frame(channel, "basic.publish", **fields)
    header = frames.header_frame(channel, properties, len(body))
    return b"".join([method, header, *frames.body_frames(channel, body, frame_max)])


class Wire:
    def __init__(self, port, timeout=30, source=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout, source)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.frame_max = 131072
        self.heartbeats = 0
        self.largest_frame = 0
        self._file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop()

    def drop(self):
        self._file.close()
        self.socket.close()

    def write(self, data):
        """A broker that has hung up shows in the next `read`."""
        try:
            self.socket.sendall(data)
        except ConnectionError:
            pass

    def send(self, channel, name, /, **fields):
        self.write(frames.method_frame(channel, name, **fields))

    def call(self, channel, name, /, **fields):
        self.send(channel, name, **fields)
        return self.read()

    def read_bytes(self, size):
        try:
            return self._file.read(size)
        except ConnectionError:
            return b""

    def read(self):
        try:
            channel, payload = self._read_frame(frames.METHOD)
            name, fields = decode_method(payload, 100)
            if name not in WITH_CONTENT:
                return Event(channel, name, fields)
            _, header = self._read_frame(frames.HEADER)
            body = bytearray()
            while len(body) < frames.HEADER_START.unpack_from(header)[2]:
                body += self._read_frame(frames.BODY)[1]
            return Event(channel, name, fields, header[frames.HEADER_START.size :], bytes(body))
        except EOFError:
            return END_OF_STREAM

    def _read_frame(self, expected):
        while True:
            if len(start := self.read_bytes(7)) < 7:
                raise EOFError
            kind, channel, size = frames.FRAME_START.unpack(start)
            if len(rest := self.read_bytes(size + 1)) <= size:
                raise EOFError
            assert rest.endswith(frames.END)
            self.largest_frame = max(self.largest_frame, size + frames.FRAME_OVERHEAD)
            if kind != frames.HEARTBEAT:
                assert kind == expected
                return channel, rest[:-1]
            self.heartbeats += 1

    def greet(self):
        self.write(frames.PROTOCOL_HEADER)
        return self.read()

    def log_in(self, user="guest", password="guest", mechanism="PLAIN", capabilities=CAPABILITIES):
        self.greet()
        amqplain = encode_table({"LOGIN": user, "PASSWORD": password})
        return self.call(
            0,
            "connection.start-ok",
            client_properties={"capabilities": capabilities},
            mechanism=mechanism,
            response=amqplain if mechanism == "AMQPLAIN" else f"\0{user}\0{password}".encode(),
            locale="en_US",
        )

    def open(self, vhost="/", channel_max=2047, frame_max=131072, heartbeat=0, **login):
        """Go through the handshake, and return the broker's last word."""
        if (event := self.log_in(**login)).name != "connection.tune":
            return event
        self.frame_max = frame_max
        self.send(0, "connection.tune-ok", channel_max=channel_max, frame_max=frame_max, heartbeat=heartbeat)
        return self.call(0, "connection.open", virtual_host=vhost)
