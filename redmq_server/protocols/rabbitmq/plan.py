"""What an import would change, worked out an entry at a time against the topology."""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from redmq_client.protocol.errors import Conflict, Invalid, RedMQError, UnknownHandler
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_server.auth.logins import GUEST
from redmq_server.broker import Admin
from redmq_server.model.arguments import channel_options, check_same_channel, check_same_exchange, is_stream
from redmq_server.model.records import (
    BindingRecord,
    ChannelRecord,
    ExchangeRecord,
    GrantRecord,
    Record,
    ScheduleRecord,
    TopicGrantRecord,
    UserLimitRecord,
    UserRecord,
    VhostLimitRecord,
    VhostRecord,
)
from redmq_server.model.schedules import MAX_SCHEDULES
from redmq_server.protocols.rabbitmq.access_entries import VhostEntry
from redmq_server.protocols.rabbitmq.entries import Lacking, as_stored, convert, follows_arguments
from redmq_server.protocols.rabbitmq.exporting import exchange_arguments
from redmq_server.protocols.rabbitmq.parse import GLOBAL_SECTIONS, Definitions, Item, Skipped
from redmq_server.topology.cache import TopologyCache
from redmq_server.topology.queue_types import with_default_type


class _Moot(Exception):
    """The entry depends on one that is malformed, and has been named already."""


class Plan:
    """Entries must come in the order of their sections, so that each follows those that it refers to."""

    def __init__(self, admin: Admin, cache: TopologyCache, found: Definitions) -> None:
        self._admin = admin
        self._cache = cache
        self._found = found
        self._seen: dict[tuple[Any, ...], Record] = {}
        self._planned_vhosts: dict[str, VhostRecord] = {}
        self.records: list[Record] = []
        self.created: Counter[str] = Counter()
        self.unchanged: Counter[str] = Counter()
        self.updated: list[str] = []
        self.conflicts: list[str] = []

    def consider(self, item: Item) -> None:
        try:
            self._consider(item)
        except _Moot:
            self._found.leave_out(item.section, item.vhost, item.raw, sound=False)
        except (Lacking, UnknownHandler) as error:
            self._found.skipped.append(Skipped(item.label, str(error)))
            self._found.leave_out(item.section, item.vhost, item.raw, sound=True)
        except RedMQError as error:
            (self.conflicts if isinstance(error, Conflict) else self._found.problems).append(f"{item.label}: {error}")
            self._found.leave_out(item.section, item.vhost, item.raw, sound=False)

    def _consider(self, item: Item) -> None:
        if isinstance(item.record, ChannelRecord):
            item.record = self._with_type(item.record, item.raw)
        record = item.record
        key = (type(record), *record.identity())
        if key in self._seen:
            if self._seen[key] != record:
                raise Conflict("the file has it twice, in different forms")
            return
        if item.section not in GLOBAL_SECTIONS and not self._has_vhost(item.vhost):
            raise self._missing("vhosts", "", item.vhost, "virtual host")
        old = None if self._hides_a_handlers_own(record) else self._cache.find(record)
        if isinstance(record, ScheduleRecord) and not self._has_user(record.user):
            raise Lacking(f"it runs with the rights of user {record.user!r}, whom neither the file nor the broker has")
        if old is None:
            self._check(record)
            self.created[item.section] += 1
            self.records.append(record)
        elif (new := _merged(old, item)) == old:
            self.unchanged[item.section] += 1
        elif isinstance(record, UserRecord) and record.name == self._admin.user:
            self._found.skipped.append(Skipped(item.label, "it is doing the import, so it keeps its password and tags"))
        else:
            self._admin.check(new)
            self.updated.append(item.label)
            self.records.append(new)
        self._seen[key] = record
        if isinstance(record, VhostRecord):
            self._planned_vhosts[record.name] = _merged_vhost(old, item) if isinstance(old, VhostRecord) else record

    def check_room(self) -> None:
        """Once all is considered: the new queues must fit a `max-queues` that the file leaves as it is."""
        scheduled = (record for record in self.records if isinstance(record, ScheduleRecord))
        for name, count in Counter(record.vhost for record in scheduled if not self._cache.find(record)).items():
            if count + len(self._cache.vhost_or_blank(name).schedules) > MAX_SCHEDULES:
                self.conflicts.append(f"virtual host {name!r} would have more than {MAX_SCHEDULES:,} schedules")
        added: dict[str, list[str]] = {}
        for record in self.records:
            if isinstance(record, ChannelRecord) and (VhostLimitRecord, record.vhost, "max-queues") not in self._seen:
                added.setdefault(record.vhost, []).append(record.name)
        for name, channels in added.items():
            vhost = self._cache.vhost_or_blank(name)
            try:
                vhost.require_room([channel for channel in channels if channel not in vhost.channels])
            except Conflict as error:
                self.conflicts.append(str(error))

    def _with_type(self, record: ChannelRecord, raw: dict[str, Any]) -> ChannelRecord:
        """A queue that names no type has its virtual host's, as when it is declared."""
        if "type" in raw or not (record.amqp and record.declared):
            return record
        vhost = self._cache.vhost_or_blank(record.vhost)
        settings = self._planned_vhosts.get(record.vhost, vhost.record)
        declared = with_default_type(record.declared, settings, vhost.channels.get(record.name))
        if declared is record.declared:
            return record
        return replace(record, declared=declared, options=as_stored(channel_options(declared.arguments)))

    def _hides_a_handlers_own(self, record: Record) -> bool:
        """In RabbitMQ, `topic` or `broadcast` is a name like any other."""
        if not (isinstance(record, ExchangeRecord) and record.declared):
            return False
        vhost = self._cache.vhost_or_blank(record.vhost)
        own = vhost.built_in.get(record.name)
        return own is not None and own.handler == record.name and record.name not in vhost.exchanges

    def _has_user(self, name: str) -> bool:
        return name in self._cache.users or (UserRecord, name) in self._seen

    def _has_vhost(self, name: str) -> bool:
        return name in self._cache.vhosts or (VhostRecord, name) in self._seen

    def _check(self, record: Record) -> None:
        """Raise unless a new record can be stored."""
        source = None
        if isinstance(record, ExchangeRecord | ChannelRecord) and record.name.startswith(("amq.", PRIVATE_PREFIX)):
            raise Lacking("such a name is the broker's to give")
        if isinstance(record, UserRecord) and record.name == GUEST:
            raise Lacking("an import never adds guest; if you need that user, add it with `redmq user add`")
        if isinstance(record, GrantRecord | TopicGrantRecord | UserLimitRecord):
            if not self._has_user(record.user):
                raise self._missing("users", "", record.user, "user")
        elif isinstance(record, BindingRecord):
            if not record.exchange:
                raise Lacking("the nameless exchange reaches every queue by name, and takes no bindings")
            source = self._exchange(record.vhost, record.exchange)
            if record.kind == "exchange":
                self._exchange(record.vhost, record.destination)
            elif record.kind == "channel" and not self._find(ChannelRecord(record.vhost, record.destination)):
                raise self._missing("queues", record.vhost, record.destination, "queue")
        self._admin.check(record, source)

    def _find(self, like: ExchangeRecord | ChannelRecord) -> Record | None:
        return self._seen.get((type(like), like.vhost, like.name)) or self._cache.find(like)

    def _exchange(self, vhost: str, name: str) -> ExchangeRecord:
        found = self._find(ExchangeRecord(vhost, name, ""))
        if isinstance(found, ExchangeRecord):
            return found
        if name.startswith("amq.rabbitmq."):
            raise Lacking(f"RedMQ has no exchange {name!r}")
        raise self._missing("exchanges", vhost, name, "exchange")

    def _missing(self, section: str, vhost: str, name: str, noun: str) -> Exception:
        sound = self._found.left_out.get((section, vhost, name))
        if sound is None:
            return Invalid(f"neither the file nor the broker has the {noun} {name!r}")
        return Lacking(f"the {noun} {name!r} is skipped") if sound else _Moot()


def _merged(old: Record, item: Item) -> Record:
    """Users, permissions and policies are replaced. An exchange or a channel may gain settings, but change none."""
    new = item.record
    if isinstance(old, ExchangeRecord) and isinstance(new, ExchangeRecord):
        return _merged_exchange(old, new)
    if isinstance(old, ChannelRecord) and isinstance(new, ChannelRecord):
        return _merged_channel(old, new)
    if isinstance(old, VhostRecord):
        return _merged_vhost(old, item)
    return new


def _merged_vhost(old: VhostRecord, item: Item) -> VhostRecord:
    return replace(old, **convert(item.raw, VhostEntry).changes())


def _merged_exchange(old: ExchangeRecord, new: ExchangeRecord) -> ExchangeRecord:
    if not old.name:
        return old
    # A native declare can change the alternate, so what AMQP once declared may be out of date.
    declared = old.declared and replace(old.declared, arguments=exchange_arguments(old))
    check_same_exchange(replace(old, declared=declared), new)
    if old.internal != new.internal:
        raise Conflict(f"it is {'' if old.internal else 'not '}internal now")
    if new.alternate is None:
        return old
    if old.alternate not in (None, new.alternate):
        raise Conflict(f"its alternate is {old.alternate!r}, and the file has {new.alternate!r}")
    return replace(old, alternate=new.alternate)


def _merged_channel(old: ChannelRecord, new: ChannelRecord) -> ChannelRecord:
    if old.owner:
        raise Conflict("a connection has a private channel of that name")
    if is_stream(old) != is_stream(new):
        raise Conflict(f"it is {'' if is_stream(old) else 'not '}a stream now")
    if old.declared and new.declared:
        check_same_channel(old.name, old.vhost, old.declared, new.declared)
        # As with a declare, the same arguments do not undo later changes to the options.
        if follows_arguments(new):
            return old
    options = as_stored(old.options)
    for name, value in new.options.items():
        if options.get(name, value) != value:
            raise Conflict(f"its {name} is {options[name]!r}, and the file has {value!r}")
    if new.options.keys() <= options.keys() and (old.declared or not new.declared):
        return old
    return replace(old, options=options | new.options, declared=old.declared or new.declared)
