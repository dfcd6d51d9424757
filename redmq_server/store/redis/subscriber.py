"""Subscriptions on a real Redis. Any primary will do, since a Cluster passes what is published to every node."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable
from typing import Any

from redmq_client.protocol.errors import Unavailable
from redmq_server.clock import Clock
from redmq_server.store.redis.base import OnMessage, Subscriber
from redmq_server.store.redis.connection import Connection, LinkError, ReplyError
from redmq_server.store.redis.deployment import Deployment

log = logging.getLogger(__name__)

PING_SECONDS = 2.0
RETRY_SECONDS = 0.1


class RemoteSubscriber(Subscriber):
    def __init__(
        self, deployment: Deployment, clock: Clock, lane: str, on_message: OnMessage, on_reconnect: Callable[[], None]
    ) -> None:
        self._deployment = deployment
        self._clock = clock
        self._lane = lane
        self._on_message = on_message
        self._on_reconnect = on_reconnect
        self._names: set[bytes] = set()
        self._connection: Connection | None = None
        self._has_connected = asyncio.Event()

    async def subscribe(self, name: bytes) -> None:
        self._names.add(name)
        await self._has_connected.wait()
        while name in self._names:
            if self._connection:
                with contextlib.suppress(LinkError):
                    reply = await self._connection.ask("SUBSCRIBE", name)
                    if not isinstance(reply, ReplyError):
                        return
                    if str(reply).startswith("NOPERM"):
                        self._names.discard(name)
                        raise Unavailable(f"Redis refused a subscription: {reply}")
            await self._clock.sleep(RETRY_SECONDS)

    def unsubscribe(self, name: bytes) -> None:
        self._names.discard(name)
        if self._connection and self._connection.open:
            # Nothing depends on the reply: a new connection starts without this name.
            self._connection.send([("UNSUBSCRIBE", name)]).cancel()

    async def listen(self) -> None:
        for attempt in itertools.count():
            primaries = list(self._deployment.primaries.values())
            try:
                connection = await primaries[attempt % len(primaries)].connect(self._lane)
                try:
                    await self._resubscribe(connection)
                    if attempt:
                        asyncio.get_running_loop().call_soon(self._on_reconnect)
                    await self._keep_alive(connection)
                finally:
                    connection.close()
            except LinkError as error:
                log.debug("Subscriptions are interrupted: %s", error)
                self._deployment.doubt()
            await self._clock.sleep(RETRY_SECONDS)

    async def _resubscribe(self, connection: Connection) -> None:
        connection.intercept = self._intercept
        self._connection = connection
        self._has_connected.set()
        if self._names:
            for reply in await connection.send([("SUBSCRIBE", name) for name in self._names]):
                if isinstance(reply, ReplyError):
                    raise LinkError(f"{connection.address}: {reply}")

    async def _keep_alive(self, connection: Connection) -> None:
        """Raise `LinkError` when the connection ends. Without pings, a dead one would look like a quiet one."""
        while True:
            await self._clock.wait(connection.closed, PING_SECONDS)
            await connection.ask("PING")

    def _intercept(self, reply: Any) -> bool:
        if type(reply) is not list or reply[0] != b"message":
            return False
        if reply[1] in self._names:
            try:
                self._on_message(reply[1], reply[2])
            except Exception:
                # Anyone with access to Redis can publish, and one bad payload must not cost the messages behind it.
                log.exception("Cannot handle a message published to %r", reply[1])
        return True
