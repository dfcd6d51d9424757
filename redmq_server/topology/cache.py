"""This broker's copy of the whole topology."""

from collections.abc import Iterator
from typing import Protocol

from redmq_client.protocol.errors import NotFound
from redmq_server.model.records import (
    BindingRecord,
    Change,
    ChannelRecord,
    ExchangeRecord,
    GrantRecord,
    GraveRecord,
    PolicyRecord,
    Record,
    UserRecord,
    VhostRecord,
)
from redmq_server.routing import Routers
from redmq_server.topology.vhost import Vhost

# Each type comes after those that it needs.
RECORD_ORDER = (
    UserRecord,
    VhostRecord,
    PolicyRecord,
    ExchangeRecord,
    GraveRecord,
    ChannelRecord,
    BindingRecord,
    GrantRecord,
)


class Watcher(Protocol):
    """Told of changes that reach beyond the topology, whichever broker made them."""

    def channel_changed(self, record: ChannelRecord) -> None: ...
    def channel_removed(self, record: ChannelRecord) -> None: ...
    def tap_removed(self, record: BindingRecord) -> None: ...
    def policies_changed(self, vhost: Vhost) -> None: ...
    def access_changed(self, user: str) -> None: ...


def in_order(records: list[Record], *, reverse: bool = False) -> list[Record]:
    return sorted(records, key=lambda record: RECORD_ORDER.index(type(record)), reverse=reverse)


class Registry:
    def __init__(self, routers: Routers, watcher: Watcher) -> None:
        self._routers = routers
        self._watcher = watcher
        self.users: dict[str, UserRecord] = {}
        self.vhosts: dict[str, Vhost] = {}
        self.graves: dict[tuple[str, str], GraveRecord] = {}

    def vhost(self, name: str) -> Vhost:
        try:
            return self.vhosts[name]
        except KeyError:
            raise NotFound(f"no virtual host {name!r}") from None

    def user(self, name: str) -> UserRecord:
        try:
            return self.users[name]
        except KeyError:
            raise NotFound(f"no user {name!r}") from None

    def require_current(self, vhost: Vhost) -> None:
        """A session may outlive its virtual host by a moment, and must add nothing to it then."""
        if self.vhosts.get(vhost.name) is not vhost:
            raise NotFound(f"virtual host {vhost.name!r} was deleted")

    def records(self) -> Iterator[Record]:
        yield from self.users.values()
        yield from self.graves.values()
        for vhost in self.vhosts.values():
            yield from vhost.records()

    def apply(self, change: Change) -> None:
        for record in change.remove:
            self._remove(record)
        for record in change.put:
            self._put(record)

    def _put(self, record: Record) -> None:
        match record:
            case UserRecord():
                self.users[record.name] = record
            case GraveRecord():
                self.graves[record.vhost, record.name] = record
            case VhostRecord() if record.name in self.vhosts:
                self.vhosts[record.name].record = record
            case VhostRecord():
                self.vhosts[record.name] = Vhost(record, self._routers.router(record.name))
            case ExchangeRecord():
                self.vhosts[record.vhost].put_exchange(record)
            case BindingRecord():
                self.vhosts[record.vhost].put_binding(record)
            case ChannelRecord():
                self._put_channel(self.vhosts[record.vhost], record)
            case GrantRecord():
                self.vhosts[record.vhost].grants[record.user] = record
                self._watcher.access_changed(record.user)
            case PolicyRecord():
                self.vhosts[record.vhost].policies[record.name] = record
                self._policies_changed(self.vhosts[record.vhost])

    def _remove(self, record: Record) -> None:
        match record:
            case UserRecord():
                self.users.pop(record.name, None)
                self._watcher.access_changed(record.name)
            case GraveRecord():
                self.graves.pop((record.vhost, record.name), None)
            case VhostRecord():
                self.vhosts.pop(record.name, None)
                self._routers.drop(record.name)
            case ExchangeRecord():
                self.vhosts[record.vhost].remove_exchange(record.name)
            case BindingRecord():
                self.vhosts[record.vhost].remove_binding(record)
                if record.owner:
                    self._watcher.tap_removed(record)
            case ChannelRecord():
                self._remove_channel(self.vhosts[record.vhost], record.name)
            case GrantRecord():
                self.vhosts[record.vhost].grants.pop(record.user, None)
                self._watcher.access_changed(record.user)
            case PolicyRecord():
                self.vhosts[record.vhost].policies.pop(record.name, None)
                self._policies_changed(self.vhosts[record.vhost])

    def _put_channel(self, vhost: Vhost, record: ChannelRecord) -> None:
        old = vhost.channels.get(record.name)
        if old and old.born == record.born:
            vhost.channels[record.name] = record
            self._watcher.channel_changed(record)
        else:
            self._remove_channel(vhost, record.name)
            vhost.channels[record.name] = record
            vhost.router.channels_changed()

    def _remove_channel(self, vhost: Vhost, name: str) -> None:
        if record := vhost.channels.pop(name, None):
            vhost.router.channels_changed()
            self._watcher.channel_removed(record)

    def _policies_changed(self, vhost: Vhost) -> None:
        vhost.apply_policies()
        self._watcher.policies_changed(vhost)
