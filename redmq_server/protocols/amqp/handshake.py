"""From a client's first bytes to its session."""

import functools
import importlib.metadata
import platform
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from redmq_client.protocol.errors import AccessDenied
from redmq_server.broker import Gateway
from redmq_server.model.amqp.fields import decode_table
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.records import UserRecord
from redmq_server.protocols.amqp.codec.frames import MIN_FRAME_BYTES, PROTOCOL_HEADER
from redmq_server.protocols.amqp.heartbeat import Heartbeat
from redmq_server.protocols.amqp.output import Output
from redmq_server.protocols.rabbitmq.version import RABBITMQ_VERSION

FRAME_MAX = 131_072
HEARTBEAT_SECONDS = 60
# The second is how early clients asked for the same protocol.
HEADERS = (PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09")
CAPABILITIES = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)


@functools.cache
def _server_properties() -> dict[str, Any]:
    return {
        "capabilities": dict.fromkeys(CAPABILITIES, True),
        "cluster_name": "redmq",
        "platform": f"Python {platform.python_version()}",
        "product": "RedMQ",
        "version": RABBITMQ_VERSION,
        "redmq_version": importlib.metadata.version("redmq"),
    }


class Handshake:
    """It ends by calling `open_session` with the user and the virtual host, or `hang_up`."""

    def __init__(
        self,
        broker: Gateway,
        host: str,
        output: Output,
        heartbeat: Heartbeat,
        open_session: Callable[[UserRecord, str], Awaitable[None]],
        hang_up: Callable[[], None],
    ) -> None:
        self._broker = broker
        self._host = host
        self._output = output
        self._heartbeat = heartbeat
        self._open_session = open_session
        self._hang_up = hang_up
        self.properties: dict[str, Any] = {}
        self.channel_max = min(broker.limits.max_amqp_channels, 2**16 - 1)
        self._expected = "connection.start-ok"
        self._user: UserRecord | None = None

    def greet(self, header: bytes) -> None:
        if header not in HEADERS:
            self._output.write(PROTOCOL_HEADER)
            self._hang_up()
            return
        self._output.send(
            0,
            "connection.start",
            version_minor=9,
            server_properties=_server_properties(),
            mechanisms=b"PLAIN AMQPLAIN",
            locales=b"en_US",
        )

    def receive(self, name: str, fields: dict[str, Any]) -> Coroutine[Any, Any, None] | None:
        if name != self._expected:
            raise AmqpError(Reply.COMMAND_INVALID, f"expected {self._expected}, not {name}")
        if self._user is None:
            self._expected = "connection.tune-ok"
            return self._log_in(**fields)
        if name == "connection.tune-ok":
            self._expected = "connection.open"
            self._tune(**fields)
            return None
        return self._open(self._user, **fields)

    async def _log_in(self, client_properties: dict[str, Any], mechanism: str, response: bytes, locale: str) -> None:
        self.properties = client_properties
        if isinstance(claimed := client_properties.get("capabilities"), dict):
            self._output.capabilities = {name for name in CAPABILITIES if claimed.get(name) is True}
        name, password = _credentials(mechanism, response)
        try:
            self._user = await self._broker.authenticate(name, password, self._host)
        except AccessDenied as error:
            if "authentication_failure_close" not in self._output.capabilities:
                self._hang_up()
            # Programs look for RabbitMQ's first words to tell a refused login from other failures.
            cause = str(error).removeprefix("login refused: ")
            text = f"Login was refused using authentication mechanism {mechanism}: {cause}"
            raise AmqpError(Reply.ACCESS_REFUSED, text, (0, 0)) from None
        self._output.send(
            0, "connection.tune", channel_max=self.channel_max, frame_max=FRAME_MAX, heartbeat=HEARTBEAT_SECONDS
        )

    def _tune(self, channel_max: int, frame_max: int, heartbeat: int) -> None:
        if not MIN_FRAME_BYTES <= frame_max <= FRAME_MAX:
            raise AmqpError(Reply.NOT_ALLOWED, f"frame_max must be from {MIN_FRAME_BYTES} to {FRAME_MAX}")
        if channel_max > self.channel_max:
            raise AmqpError(Reply.NOT_ALLOWED, f"channel_max must be at most {self.channel_max}")
        self.channel_max = channel_max or self.channel_max
        self._output.frame_max = frame_max
        self._heartbeat.start(heartbeat)

    async def _open(self, user: UserRecord, virtual_host: str) -> None:
        try:
            await self._open_session(user, virtual_host)
        except AccessDenied as error:
            raise AmqpError(Reply.NOT_ALLOWED, str(error)) from None


def _credentials(mechanism: str, response: bytes) -> tuple[str, str]:
    if mechanism == "PLAIN":
        parts = response.decode(errors="replace").split("\0")
        if len(parts) == 3:
            return parts[1], parts[2]
    elif mechanism == "AMQPLAIN":
        table = decode_table(response, 1)
        name, password = table.get("LOGIN"), table.get("PASSWORD")
        if isinstance(name, str) and isinstance(password, str):
            return name, password
    else:
        raise AmqpError(Reply.COMMAND_INVALID, f"unknown authentication mechanism {mechanism!r}; use PLAIN or AMQPLAIN")
    raise AmqpError(Reply.ACCESS_REFUSED, f"the {mechanism} response does not hold a user name and a password")
