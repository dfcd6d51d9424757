"""Listening to live copies: of a broadcast, or through a tap, of what passes an exchange."""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from redmq_client.protocol.errors import AccessDenied, RedMQError
from redmq_client.protocol.names import check_name
from redmq_server.broker.peer import tell
from redmq_server.broker.vetting import check_arguments
from redmq_server.model.records import BindingRecord, Change

if TYPE_CHECKING:
    from redmq_server.broker.session import Session

TAP_PREFIX = "redmq.tap."


class Listener:
    """Made by `Session.listen`."""

    def __init__(
        self,
        session: "Session",
        exchange: str,
        key: str,
        arguments: dict[str, Any],
        on_element: Callable[[bytes], None],
        on_end: Callable[[RedMQError], None] | None,
    ) -> None:
        check_name(exchange, "exchange", may_be_empty=True)
        check_name(key, "key", may_be_empty=exchange != "broadcast")
        check_arguments(arguments, session.broker.limits)
        self._session = session
        self._on_element = on_element
        self._on_end = on_end
        self.exchange = exchange
        self.key = key
        self.on_missed: Callable[[], None] | None = None
        # The broadcast that it hears. A tap is a binding to one of its own.
        self.name = key if exchange == "broadcast" else TAP_PREFIX + secrets.token_hex(16)
        self._pubsub_name = session.broker.broadcasts.pubsub_name(session.vhost.name, self.name).encode()
        self._tap = None
        if exchange != "broadcast":
            owner = session.as_owner(grace=0)
            self._tap = BindingRecord(session.vhost.name, exchange, key, "broadcast", self.name, arguments, owner)

    def check_rights(self) -> None:
        rights = self._session.rights
        if self.exchange == "broadcast":
            rights.require("read", self.key, "broadcast")
        elif self.exchange not in ("", "channel"):
            rights.require("read", self.exchange, "exchange")
        elif self.key != "#":
            rights.require("read", self.key, "channel")
        elif not rights.covers_all("read"):
            raise AccessDenied(f"user {rights.user!r} needs read permission for every name to tap every channel")

    async def start(self) -> None:
        broker, vhost = self._session.broker, self._session.vhost
        await broker.topology.sync()
        self.check_rights()
        await broker.patience.wait(broker.tasks.spawn(broker.broadcasts.subscribe(self._pubsub_name, self._hear)))
        if tap := self._tap:

            def decide() -> Change | None:
                broker.registry.require_current(vhost)
                vhost.router.require_exchange(tap.exchange)
                vhost.router.check_binding(tap)
                return Change(put=[tap]) if self in self._session.listeners else None

            await broker.topology.change(decide)

    async def close(self) -> None:
        self._session.listeners.pop(self, None)
        self._session.broker.broadcasts.unsubscribe(self._pubsub_name, self._hear)
        if self._tap:
            await self._session.broker.reaper.release(self._session.vhost, self._tap)

    def end(self, error: RedMQError) -> None:
        """Close it from the broker's side. With nobody to tell, the whole connection goes."""
        if self in self._session.listeners:
            del self._session.listeners[self]
            self._session.broker.tasks.spawn(self.close())
            if self._on_end:
                tell(self._on_end, error)
            else:
                self._session.disconnect(error)

    def _hear(self, element: bytes) -> None:
        if self in self._session.listeners:
            self._on_element(element)
