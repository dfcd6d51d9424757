"""This broker's copy of one virtual host's topology."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from redmq_client.protocol.errors import Conflict, NotFound
from redmq_server.model.arguments import policy_alternate
from redmq_server.model.options import DEAD_SUFFIX, Options
from redmq_server.model.records import (
    DIRECT_REPLY_PREFIX,
    BindingRecord,
    ChannelRecord,
    ExchangeRecord,
    GrantRecord,
    PolicyRecord,
    Record,
    ScheduleRecord,
    TopicGrantRecord,
    UserRecord,
    VhostLimitRecord,
    VhostRecord,
)
from redmq_server.routing import VhostRouter
from redmq_server.routing.bindings import Bindings
from redmq_server.topology.policies import (
    FIXED_OPTIONS,
    Definition,
    choose_policy,
    dead_letters_wait,
    resolve_options,
    under_operator,
    without_exemptions,
)


class Vhost:
    """Only `Topology` changes it. Everyone else reads."""

    def __init__(self, record: VhostRecord, router: VhostRouter, users: Mapping[str, UserRecord]) -> None:
        self.users = users
        self.record = record
        self.name = record.name
        self.router = router
        self.channels: dict[str, ChannelRecord] = {}
        # Those that were declared. The router also has the built-in ones.
        self.exchanges: dict[str, ExchangeRecord] = {}
        self.grants: dict[str, GrantRecord] = {}
        # By user, then by exchange.
        self.topic_grants: dict[str, dict[str, TopicGrantRecord]] = {}
        self.policies: dict[str, PolicyRecord] = {}
        self.operator_policies: dict[str, PolicyRecord] = {}
        self.limits: dict[str, VhostLimitRecord] = {}
        self.schedules: dict[str, ScheduleRecord] = {}
        # Views of the router's index: bindings and taps, by exchange and by the kind and name of their destination.
        self.bindings_from: Mapping[str, Bindings] = router.index.by_source
        self.bindings_to: Mapping[tuple[str, str], Bindings] = router.index.by_destination
        self.taps: Mapping[str, BindingRecord] = router.index.taps
        self.built_in = router.built_in
        router.has_channel = self.channels.__contains__

    def channel(self, name: str) -> ChannelRecord:
        try:
            return self.channels[name]
        except KeyError:
            raise NotFound(f"no channel {name!r} in virtual host {self.name!r}") from None

    def exchange(self, name: str) -> ExchangeRecord | None:
        """As it was declared, with no policy applied."""
        return self.exchanges.get(name) or self.built_in.get(name)

    def find(self, like: Record) -> Record | None:
        """Its record with the same identity, if it has one."""
        match like:
            case GrantRecord():
                return self.grants.get(like.user)
            case TopicGrantRecord():
                return self.topic_grants.get(like.user, {}).get(like.exchange)
            case VhostLimitRecord():
                return self.limits.get(like.name)
            case PolicyRecord():
                return self.policies_of(operator=like.operator).get(like.name)
            case ExchangeRecord():
                found = self.exchange(like.name)
                return found and replace(found, vhost=like.vhost)
            case BindingRecord():
                return like if self.has_binding(like) else None
            case ChannelRecord():
                return self.channels.get(like.name)
            case ScheduleRecord():
                return self.schedules.get(like.name)
            case _:
                return None

    def has_binding(self, record: BindingRecord) -> bool:
        return record.identity() in self.bindings_from.get(record.exchange, ())

    def binding_count(self, exchange: str) -> int:
        """Taps only watch, so they do not count."""
        source = self.router.index.by_source.get(exchange)
        return len(source) - source.tap_count if source else 0

    def bindings(self) -> Iterator[BindingRecord]:
        for bindings in self.bindings_from.values():
            yield from bindings.values()

    def records(self) -> Iterator[Record]:
        """Everything in it, each before the records that need it."""
        yield self.record
        yield from self.limits.values()
        yield from self.policies.values()
        yield from self.operator_policies.values()
        yield from self.exchanges.values()
        yield from self.channels.values()
        yield from self.bindings()
        for grants in self.topic_grants.values():
            yield from grants.values()
        yield from self.grants.values()
        yield from self.schedules.values()

    def require_room(self, names: Collection[str]) -> None:
        """Raise if creating these channels would pass `max-queues`."""
        limit = self.limits.get("max-queues")
        if limit is None or limit.value < 0 or len(self.channels) + len(names) <= limit.value:
            return
        added = [name for name in names if self._counts(name)]
        if added and len(added) + sum(map(self._counts, self.channels)) > limit.value:
            raise Conflict(
                f"cannot declare queue {added[0]!r}: queue limit in vhost {self.name!r} ({limit.value}) is reached"
            )

    def _counts(self, name: str) -> bool:
        """The channels that the broker itself needs do not, so that the limit never costs a message."""
        source = name.removesuffix(DEAD_SUFFIX)
        holds_dead_letters = source != name and source in self.channels and not source.endswith(DEAD_SUFFIX)
        return not (holds_dead_letters or name in FIXED_OPTIONS or name.startswith(DIRECT_REPLY_PREFIX))

    def policies_of(self, *, operator: bool) -> dict[str, PolicyRecord]:
        return self.operator_policies if operator else self.policies

    def operator_policy(self, record: ChannelRecord | ExchangeRecord) -> PolicyRecord | None:
        return choose_policy(self.operator_policies.values(), record) if isinstance(record, ChannelRecord) else None

    def policy(self, record: ChannelRecord | ExchangeRecord) -> PolicyRecord | None:
        """The one policy that applies."""
        return choose_policy(self.policies.values(), record)

    def definition(self, record: ChannelRecord | ExchangeRecord) -> Definition:
        """What policies set for it, under RabbitMQ's keys."""
        policy, operator = self.policy(record), self.operator_policy(record)
        definition = policy.definition if policy else {}
        return under_operator(definition, operator.definition) if operator else definition

    def options(self, record: ChannelRecord) -> Options:
        """The options in force."""
        if operator := self.operator_policy(record):
            record = without_exemptions(record, operator.definition)
        return resolve_options(record, self.definition(record))

    def dead_letters_wait(self, record: ChannelRecord) -> bool:
        """Whether a dead letter waits until its target takes it."""
        return dead_letters_wait(record, self.definition(record))

    def put_exchange(self, record: ExchangeRecord) -> None:
        self.exchanges[record.name] = record
        self._show_router(record)

    def remove_exchange(self, name: str) -> None:
        if self.exchanges.pop(name, None) is None:
            return
        if name in self.built_in:
            self._show_router(self.built_in[name])
        else:
            self.router.remove_exchange(name)

    def put_binding(self, record: BindingRecord) -> None:
        self.router.add_binding(record)

    def remove_binding(self, record: BindingRecord) -> None:
        self.router.remove_binding(record)

    def apply_policies(self) -> None:
        for record in (self.built_in | self.exchanges).values():
            if record.name:
                self._show_router(record)

    def _show_router(self, record: ExchangeRecord) -> None:
        if record.alternate is None and (definition := self.definition(record)):
            record = replace(record, alternate=policy_alternate(definition))
        if self.router.exchange(record.name) != record:
            self.router.put_exchange(record)
