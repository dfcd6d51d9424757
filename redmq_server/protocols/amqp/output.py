"""The writing side of a connection, which its handshake and its channels share."""

from enum import Enum, auto
from typing import Any

from redmq_server.protocols.amqp.codec.frames import body_frames, header_frame, method_frame
from redmq_server.protocols.amqp.heartbeat import Heartbeat
from redmq_server.protocols.flow import Flow


class State(Enum):
    GREETING = auto()
    OPEN = auto()
    # The broker has said its last, and reads on only for the peer's.
    CLOSING = auto()
    CLOSED = auto()


class Output:
    """The connection moves its `state`, and the handshake sets what the peer can take."""

    def __init__(self, transport: Any, flow: Flow, heartbeat: Heartbeat, frame_max: int) -> None:
        self._transport = transport
        self._flow = flow
        self._heartbeat = heartbeat
        self.state = State.GREETING
        self.frame_max = frame_max
        self.capabilities: set[str] = set()

    def send(self, channel: int, name: str, /, **fields: Any) -> None:
        self.write(method_frame(channel, name, **fields))

    def send_content(self, channel: int, method: bytes, properties: bytes, body: bytes) -> None:
        header = header_frame(channel, properties, len(body))
        self.write(b"".join([method, header, *body_frames(channel, body, self.frame_max)]))

    def write(self, data: bytes, *, is_reply: bool = True) -> None:
        if self.state is State.OPEN or self.state is State.GREETING:
            self._heartbeat.wrote = True
            if is_reply and not self._flow.writable:
                self._flow.count_unread(len(data))
            self._transport.write(data)
