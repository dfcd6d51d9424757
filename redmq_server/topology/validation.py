"""Checking records that an administrator hands in whole, as an import does."""

from typing import Literal, get_args, get_type_hints

from msgspec.structs import replace

from redmq_client.protocol.errors import Invalid, NotFound
from redmq_client.protocol.names import PRIVATE_PREFIX, check_name
from redmq_server.model.arguments import check_policy_keys, policy_alternate, policy_options
from redmq_server.model.checks import check_arguments
from redmq_server.model.limits import Limits
from redmq_server.model.options import parse_options
from redmq_server.model.patterns import check_pattern
from redmq_server.model.records import (
    QUEUE_TYPES,
    BindingRecord,
    ChannelRecord,
    ExchangeRecord,
    GrantRecord,
    LimitRecord,
    NoGuestRecord,
    PolicyRecord,
    Record,
    ScheduleRecord,
    TopicGrantRecord,
    UserLimitRecord,
    UserRecord,
    VhostLimitRecord,
    VhostRecord,
)
from redmq_server.model.schedules import check_schedule
from redmq_server.topology.cache import TopologyCache


def check_record(cache: TopologyCache, limits: Limits, record: Record, source: ExchangeRecord | None = None) -> None:
    """Raise if `record` is malformed in itself. For a binding, `source` is its exchange, which need not exist yet."""
    match record:
        case UserRecord():
            for name in (record.name, *record.tags):
                check_name(name, "user name or tag")
        case VhostRecord():
            check_name(record.name, "virtual host name")
            check_arguments({"description": record.description, "tags": record.tags}, limits)
            if record.default_queue_type not in QUEUE_TYPES:
                known = ", ".join(QUEUE_TYPES)
                raise Invalid(f"the default queue type must be one of {known}, not {record.default_queue_type!r:.80}")
        case GrantRecord():
            for pattern in (record.configure, record.write, record.read):
                check_pattern(pattern)
        case TopicGrantRecord():
            check_name(record.exchange, "exchange", may_be_empty=True)
            check_pattern(record.write)
            check_pattern(record.read)
        case PolicyRecord():
            if record.operator:
                check_policy_keys(record.definition, operator=True)
            check_name(record.name, "policy name")
            check_pattern(record.pattern)
            check_arguments(record.definition, limits)
            parse_options(policy_options(record.definition))
            policy_alternate(record.definition)
        case ScheduleRecord():
            check_schedule(record, limits)
        case ChannelRecord():
            if check_name(record.name, "channel name").startswith(PRIVATE_PREFIX):
                raise Invalid(f"names that start with {PRIVATE_PREFIX!r} are for private channels")
            check_arguments(record.declared.arguments if record.declared else {}, limits)
            parse_options(record.options)
        case ExchangeRecord():
            check_name(record.name, "exchange name")
            check_name(record.alternate or "", "alternate", may_be_empty=True)
            check_arguments(record.declared.arguments if record.declared else {}, limits)
            cache.vhost_or_blank(record.vhost).router.check_exchange(record)
        case BindingRecord():
            check_name(record.exchange, "exchange")
            check_name(record.key, "key", may_be_empty=True)
            check_name(record.destination, record.kind)
            check_arguments(record.arguments, limits)
            cache.vhost_or_blank(record.vhost).router.check_binding(record, source)


def limit_record(holder: Literal["vhost", "user"], whose: str, name: str, value: int) -> LimitRecord:
    kind: type[LimitRecord] = VhostLimitRecord if holder == "vhost" else UserLimitRecord
    names = get_args(get_type_hints(kind)["name"])
    if name not in names:
        raise Invalid(f"a {holder} has no limit {name!r:.80}; its limits are {' and '.join(names)}")
    if not -(2**63) <= value < 2**63:
        raise Invalid(f"the limit {name} has a number past 64 bits")
    return kind(check_name(whose, holder), names[names.index(name)], value)


def place_records(cache: TopologyCache, limits: Limits, records: list[Record]) -> list[Record]:
    """`records` as they are to be stored. Raises unless each is well formed and all that it names will exist."""
    placed: dict[tuple[object, ...], Record] = {}

    def exchange(vhost: str, name: str) -> ExchangeRecord:
        found = placed.get((ExchangeRecord, vhost, name)) or cache.vhost_or_blank(vhost).exchange(name)
        if not isinstance(found, ExchangeRecord):
            raise NotFound(f"no exchange {name!r} in virtual host {vhost!r}")
        return found

    for record in records:
        if (
            not isinstance(record, UserRecord | UserLimitRecord | NoGuestRecord | VhostRecord)
            and (VhostRecord, record.vhost) not in placed
        ):
            cache.vhost(record.vhost)
        source = exchange(record.vhost, record.exchange) if isinstance(record, BindingRecord) else None
        check_record(cache, limits, record, source)
        stored = record
        match record:
            case GrantRecord() | TopicGrantRecord() | UserLimitRecord() if (UserRecord, record.user) not in placed:
                cache.user(record.user)
            case BindingRecord(kind="exchange"):
                exchange(record.vhost, record.destination)
            case BindingRecord(kind="channel") if (ChannelRecord, record.vhost, record.destination) not in placed:
                cache.vhost_or_blank(record.vhost).channel(record.destination)
            case ChannelRecord():
                old = cache.vhost_or_blank(record.vhost).channels.get(record.name)
                stored = replace(record, generation=old.generation if old else 0, owner=old.owner if old else None)
        placed[type(record), *record.identity()] = stored
    return list(placed.values())
