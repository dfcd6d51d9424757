"""What one session declares, binds and deletes, and the private channels that it owns."""

import secrets
from collections.abc import Collection
from typing import Any

from msgspec import UnsetType

from redmq_client.protocol.errors import Unavailable
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.channels import ChannelInfo, Channels
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.model.options import Given
from redmq_server.model.records import BindingRecord, ChannelRecord, Declared, ExchangeRecord, Owner
from redmq_server.topology.channels import Declaration
from redmq_server.topology.exchanges import Exchanges
from redmq_server.topology.sync import Check, Topology, unchecked
from redmq_server.topology.vhost import Vhost

# How long a native client has to come back for its private channels.
GRACE_SECONDS = 30.0


class Declarations:
    def __init__(
        self,
        topology: Topology,
        channels: Channels,
        exchanges: Exchanges,
        deleter: Deleter,
        vhost: Vhost,
        permissions: Permissions,
        owner: Owner,
    ) -> None:
        self._topology = topology
        self._channels = channels
        self._exchanges = exchanges
        self._deleter = deleter
        self._permissions = permissions
        self._vhost = vhost
        self._owner = owner
        self._closed = False
        self.owned: dict[str, ChannelRecord] = {}

    async def declare_channel(
        self,
        name: str | None,
        options: Given | None = None,
        declared: Declared | None = None,
        private: bool = False,
        passive: bool = False,
        openly: bool = False,
        check: Check = unchecked,
    ) -> ChannelInfo:
        """Create the channel, or store `options` on it. With no name it is private. `passive` only looks.

        Looking `openly` takes no permission, as in RabbitMQ, whose autoscalers rely on that.
        """
        if self._closed:
            raise Unavailable("the session is closed")
        if name is None:
            name, private = PRIVATE_PREFIX + secrets.token_hex(12), True
        if passive:
            return await self._channels.find(self._vhost, self._permissions, name, openly=openly)
        owner = self._owner if private else None
        try:
            return await self._declare(Declaration(name, dict(options or {}), (), declared, owner, check=check))
        finally:
            if owner and (record := self._vhost.channels.get(name)) and record.owner == owner:
                self.owned[name] = record
                if self._closed:
                    self._deleter.release_orphan(self._vhost, record)

    async def change_options(
        self,
        name: str,
        options: Given,
        unset: Collection[str],
        check: Check = unchecked,
    ) -> None:
        """Store `options` on a channel that exists. Those in `unset` go back to its policy's value or the default."""
        await self._declare(Declaration(name, dict(options), tuple(unset), None, None, must_exist=True, check=check))

    async def delete_channel(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        return await self._channels.delete(self._vhost, self._permissions, name, if_unused, if_empty)

    async def declare_exchange(
        self, record: ExchangeRecord, arguments: dict[str, Any] | None = None, check: Check = unchecked
    ) -> None:
        await self._exchanges.declare(self._vhost, self._permissions, record, arguments, check)

    async def edit_exchange(
        self,
        name: str,
        alternate: str | UnsetType | None,
        arguments: dict[str, Any] | None,
        check: Check,
    ) -> None:
        await self._exchanges.edit(self._vhost, self._permissions, name, alternate, arguments, check)

    async def find_exchange(self, name: str) -> ExchangeRecord:
        await self._topology.sync()
        self._permissions.refuse_if_unknown(name)
        return self._vhost.router.require_exchange(name)

    async def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        await self._exchanges.delete(self._vhost, self._permissions, name, if_unused)

    async def bind(self, record: BindingRecord, *, create: bool = False, check: Check = unchecked) -> None:
        """With `create`, a channel that is its destination is created if it is missing."""
        if create and record.kind == "channel" and record.destination not in self._vhost.channels:
            # A mistyped exchange should leave no channel behind.
            await self.find_exchange(record.exchange)
            await self.declare_channel(record.destination)
        await self._exchanges.bind(self._vhost, self._permissions, record, check)

    async def unbind(self, record: BindingRecord) -> bool:
        return await self._exchanges.unbind(self._vhost, self._permissions, record)

    def close(self) -> None:
        self._closed = True

    async def release(self, *, clean: bool) -> None:
        """After a close that is not `clean`, a native client's private channels wait for it to come back."""
        for record in list(self.owned.values()):
            if clean or not self._owner.grace:
                await self._deleter.release(self._vhost, record)
            else:
                self._deleter.release_orphan(self._vhost, record)

    async def _declare(self, wanted: Declaration) -> ChannelInfo:
        return await self._channels.declare(self._vhost, self._permissions, wanted)
