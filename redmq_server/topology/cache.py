"""This broker's copy of the whole topology."""

import functools
from collections.abc import Iterator
from typing import Any

from redmq_client.protocol.errors import NotFound
from redmq_server.model.records import (
    BindingRecord,
    Change,
    ChannelRecord,
    ExchangeRecord,
    GrantRecord,
    NoGuestRecord,
    PolicyRecord,
    Record,
    ScheduleRecord,
    TombstoneRecord,
    TopicGrantRecord,
    UserLimitRecord,
    UserRecord,
    VhostLimitRecord,
    VhostRecord,
)
from redmq_server.routing import Routers
from redmq_server.tasks import Signal
from redmq_server.topology.vhost import Vhost

# Each type comes after those that it needs.
RECORD_ORDER = (
    NoGuestRecord,
    UserRecord,
    UserLimitRecord,
    VhostRecord,
    VhostLimitRecord,
    PolicyRecord,
    ExchangeRecord,
    TombstoneRecord,
    ChannelRecord,
    BindingRecord,
    # Before the grant that it narrows, so that an import never leaves a user unrestricted for a moment.
    TopicGrantRecord,
    GrantRecord,
    ScheduleRecord,
)


def in_order(records: list[Record], *, reverse: bool = False) -> list[Record]:
    return sorted(records, key=lambda record: RECORD_ORDER.index(type(record)), reverse=reverse)


class TopologyCache:
    def __init__(self, routers: Routers) -> None:
        self._routers = routers
        self.users: dict[str, UserRecord] = {}
        # By user, then by the limit's name.
        self.user_limits: dict[str, dict[str, UserLimitRecord]] = {}
        self.refuses_guest = False
        self.vhosts: dict[str, Vhost] = {}
        self.tombstones: dict[tuple[str, str], TombstoneRecord] = {}
        # The changes that reach beyond the topology, whichever broker made them.
        self.channel_changed: Signal[ChannelRecord] = Signal()
        self.channel_removed: Signal[ChannelRecord] = Signal()
        self.tap_removed: Signal[BindingRecord] = Signal()
        self.policies_changed: Signal[Vhost] = Signal()
        # After it was put or removed.
        self.schedule_changed: Signal[ScheduleRecord] = Signal()
        # With the user's name.
        self.access_changed: Signal[str] = Signal()

    @functools.cached_property
    def _blank_vhost(self) -> Vhost:
        return Vhost(VhostRecord(""), self._routers.router(""), self.users)

    def vhost_or_blank(self, name: str) -> Vhost:
        """The virtual host, or what it would look like if it were added."""
        return self.vhosts.get(name) or self._blank_vhost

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

    def find(self, like: Record) -> Record | None:
        """The record with the same identity, if there is one."""
        match like:
            case NoGuestRecord():
                return like if self.refuses_guest else None
            case UserRecord():
                return self.users.get(like.name)
            case UserLimitRecord():
                return self.user_limits.get(like.user, {}).get(like.name)
            case TombstoneRecord():
                return self.tombstones.get((like.vhost, like.name))
            case VhostRecord():
                return self.vhosts[like.name].record if like.name in self.vhosts else None
            case _:
                return self.vhost_or_blank(like.vhost).find(like)

    def require_current(self, vhost: Vhost) -> None:
        """A session may outlive its virtual host by a moment, and must add nothing to it then."""
        if self.vhosts.get(vhost.name) is not vhost:
            raise NotFound(f"virtual host {vhost.name!r} was deleted")

    def records(self) -> Iterator[Record]:
        if self.refuses_guest:
            yield NoGuestRecord()
        yield from self.users.values()
        for limits in self.user_limits.values():
            yield from limits.values()
        yield from self.tombstones.values()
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
                self.access_changed.emit(record.name)
            case NoGuestRecord():
                self.refuses_guest = True
            case UserLimitRecord():
                self.user_limits.setdefault(record.user, {})[record.name] = record
            case VhostLimitRecord():
                self.vhosts[record.vhost].limits[record.name] = record
            case TopicGrantRecord():
                self.vhosts[record.vhost].topic_grants.setdefault(record.user, {})[record.exchange] = record
                self.access_changed.emit(record.user)
            case TombstoneRecord():
                self.tombstones[record.vhost, record.name] = record
            case VhostRecord() if record.name in self.vhosts:
                self.vhosts[record.name].record = record
            case VhostRecord():
                self.vhosts[record.name] = Vhost(record, self._routers.router(record.name), self.users)
            case ExchangeRecord():
                self.vhosts[record.vhost].put_exchange(record)
            case BindingRecord():
                self.vhosts[record.vhost].put_binding(record)
            case ChannelRecord():
                self._put_channel(self.vhosts[record.vhost], record)
            case GrantRecord():
                self.vhosts[record.vhost].grants[record.user] = record
                self.access_changed.emit(record.user)
            case ScheduleRecord():
                self.vhosts[record.vhost].schedules[record.name] = record
                self.schedule_changed.emit(record)
            case PolicyRecord():
                self.vhosts[record.vhost].policies_of(operator=record.operator)[record.name] = record
                self._policies_changed(self.vhosts[record.vhost])

    def _remove(self, record: Record) -> None:
        match record:
            case UserRecord():
                self.users.pop(record.name, None)
                self.access_changed.emit(record.name)
            case NoGuestRecord():
                self.refuses_guest = False
            case UserLimitRecord():
                _discard(self.user_limits, record.user, record.name)
            case VhostLimitRecord():
                self.vhosts[record.vhost].limits.pop(record.name, None)
            case TopicGrantRecord():
                _discard(self.vhosts[record.vhost].topic_grants, record.user, record.exchange)
            case TombstoneRecord():
                self.tombstones.pop((record.vhost, record.name), None)
            case VhostRecord():
                self.vhosts.pop(record.name, None)
                self._routers.drop(record.name)
            case ExchangeRecord():
                self.vhosts[record.vhost].remove_exchange(record.name)
            case BindingRecord():
                self.vhosts[record.vhost].remove_binding(record)
                if record.owner:
                    self.tap_removed.emit(record)
            case ChannelRecord():
                self._remove_channel(self.vhosts[record.vhost], record.name)
            case GrantRecord():
                self.vhosts[record.vhost].grants.pop(record.user, None)
                self.access_changed.emit(record.user)
            case ScheduleRecord():
                self.vhosts[record.vhost].schedules.pop(record.name, None)
                self.schedule_changed.emit(record)
            case PolicyRecord():
                self.vhosts[record.vhost].policies_of(operator=record.operator).pop(record.name, None)
                self._policies_changed(self.vhosts[record.vhost])

    def _put_channel(self, vhost: Vhost, record: ChannelRecord) -> None:
        old = vhost.channels.get(record.name)
        if old and old.generation == record.generation:
            vhost.channels[record.name] = record
            self.channel_changed.emit(record)
        else:
            self._remove_channel(vhost, record.name)
            vhost.channels[record.name] = record
            vhost.router.channels_changed()

    def _remove_channel(self, vhost: Vhost, name: str) -> None:
        if record := vhost.channels.pop(name, None):
            vhost.router.channels_changed()
            self.channel_removed.emit(record)

    def _policies_changed(self, vhost: Vhost) -> None:
        vhost.apply_policies()
        self.policies_changed.emit(vhost)


def _discard(by_user: dict[str, dict[str, Any]], user: str, name: str) -> None:
    by_user.get(user, {}).pop(name, None)
    if not by_user.get(user):
        by_user.pop(user, None)
