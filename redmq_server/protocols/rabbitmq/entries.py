"""The entries of RabbitMQ's definitions files, and the records that they stand for.

The HTTP API takes the same shapes. What RabbitMQ has no field for is under the key `redmq`.
"""

from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.model.arguments import (
    POLICY_KEYS,
    channel_options,
    check_policy_keys,
    check_queue_arguments,
    exchange_record,
    policy_alternate,
    policy_options,
)
from redmq_server.model.options import Given, check_options_fit_kind, parse_options
from redmq_server.model.records import (
    BindingRecord,
    ChannelRecord,
    Declared,
    DestinationKind,
    ExchangeRecord,
    PolicyRecord,
    Record,
)

T = TypeVar("T")
DESTINATION_TYPES: dict[DestinationKind, str] = {"channel": "queue", "exchange": "exchange", "broadcast": "broadcast"}
MAX_DEPTH = 32

# Old versions of RabbitMQ write an empty table as an empty list.
Table = dict[str, Any] | tuple[()] | None


class Lacking(Invalid):
    """The entry is sound, but asks for something that RedMQ does not have."""


class Exact(Struct, frozen=True, gc=False):
    # Made over the native protocol, so with native defaults.
    native: bool = False
    # All of a channel's own options, where its arguments do not give them.
    options: Given | None = None
    # MessagePack in base64, for arguments that hold values that JSON lacks.
    arguments: bytes | None = None


class Entry(Struct, kw_only=True, gc=False):
    # Fields that RabbitMQ writes and that say nothing new.
    harmless: ClassVar[tuple[str, ...]] = ()

    def record(self, vhost: str) -> Record:
        raise NotImplementedError


class PolicyExtras(Struct, frozen=True, gc=False):
    # The keys that RabbitMQ would refuse.
    definition: dict[str, Any] = {}


class PolicyEntry(Entry, kw_only=True):
    name: str
    pattern: str
    definition: dict[str, Any]
    apply_to: str = field(default="all", name="apply-to")
    priority: int = 0
    redmq: PolicyExtras = PolicyExtras()

    def record(self, vhost: str) -> PolicyRecord:
        definition = checked_table(self.definition | self.redmq.definition)
        # An import lists the keys that have no effect, and does not refuse them.
        check_policy_keys({key: value for key, value in definition.items() if key in POLICY_KEYS}, operator=False)
        parse_options(policy_options(definition))
        policy_alternate(definition)
        name, pattern = check_name(self.name, "policy"), storable(self.pattern, "pattern")
        fields = {"vhost": vhost, "name": name, "pattern": pattern, "definition": definition}
        return convert(
            fields | {"apply_to": self.apply_to, "priority": storable(self.priority, "priority")}, PolicyRecord
        )


class OperatorPolicyEntry(PolicyEntry, kw_only=True):
    def record(self, vhost: str) -> PolicyRecord:
        return msgspec.structs.replace(super().record(vhost), operator=True)


class Declarable(Entry, kw_only=True):
    arguments: Table = None
    redmq: Exact = Exact()

    def table(self) -> dict[str, Any]:
        if self.redmq.arguments is None:
            return checked_table(self.arguments)
        try:
            return checked_table(msgspec.msgpack.decode(self.redmq.arguments, type=dict[str, Any]))
        except (ValueError, RecursionError):
            raise Invalid("its redmq.arguments are not a MessagePack map") from None


class ExchangeEntry(Declarable, kw_only=True):
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False

    def record(self, vhost: str) -> ExchangeRecord:
        name, kind = check_name(self.name, "exchange", may_be_empty=True), check_name(self.type, "exchange type")
        arguments = self.table()
        record = exchange_record(vhost, name, kind, self.durable, self.auto_delete, self.internal, arguments)
        return msgspec.structs.replace(record, declared=None) if self.redmq.native else record


class QueueEntry(Declarable, kw_only=True):
    name: str
    type: str = "classic"
    durable: bool = True
    auto_delete: bool = False

    def record(self, vhost: str) -> ChannelRecord:
        arguments = self.table()
        if self.type in ("quorum", "stream") and self.redmq.arguments is None:
            arguments = {"x-queue-type": self.type} | arguments
        if arguments.get("x-queue-type") == "stream":
            check_queue_arguments(arguments)
            if self.auto_delete or not self.durable:
                raise Invalid("a stream must be durable, and not auto-delete")
        options = channel_options(arguments) if self.redmq.options is None else checked_table(self.redmq.options)
        parse_options(options)
        check_options_fit_kind(self.name, options)
        declared = Declared(self.durable, self.auto_delete, arguments)
        plain = self.redmq.native and declared == Declared()
        name = check_name(self.name, "queue")
        return ChannelRecord(vhost, name, as_stored(options), None if plain else declared, amqp=not self.redmq.native)


class BindingEntry(Declarable, kw_only=True):
    harmless = ("properties_key",)

    source: str
    destination: str
    destination_type: Literal["queue", "exchange", "broadcast"] = "queue"
    routing_key: str = ""

    def record(self, vhost: str) -> BindingRecord:
        return BindingRecord(
            vhost,
            check_name(self.source, "source", may_be_empty=True),
            check_name(self.routing_key, "routing key", may_be_empty=True),
            "channel" if self.destination_type == "queue" else self.destination_type,
            check_name(self.destination, "destination"),
            self.table(),
        )


def convert(value: Any, kind: type[T]) -> T:
    """`value` as a `kind`. Like RabbitMQ, it takes "true" for true and "5" for 5, which `rabbitmqadmin` sends."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise Invalid(str(error).replace("`$.", "`").replace("Object missing", "it lacks the")) from None


def as_stored(options: Given) -> Given:
    """The options as Redis gives them back, with lists for pairs, so that the same options compare equal."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}


def follows_arguments(record: ChannelRecord) -> bool:
    """Whether its options are just those that its arguments give."""
    try:
        return as_stored(record.options) == as_stored(
            channel_options(record.declared.arguments if record.declared else {})
        )
    except Invalid:
        # An earlier release kept arguments unchecked that have a meaning now.
        return False


def checked_table(table: Table) -> dict[str, Any]:
    if not table:
        return {}
    level: list[Any] = [table]
    for _ in range(MAX_DEPTH):
        nested = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        level = [item for item in nested if isinstance(item, dict | list)]
        if not level:
            return storable(table, "table")
    raise Invalid(f"a table is nested over {MAX_DEPTH} deep")


def storable(value: T, what: str) -> T:
    """JSON can hold what the store cannot: half a surrogate pair, or a number past 64 bits."""
    try:
        msgspec.msgpack.encode(value)
    except UnicodeEncodeError:
        raise Invalid(f"a {what} is not valid UTF-8") from None
    except OverflowError:
        raise Invalid(f"a {what} has a number past 64 bits") from None
    return value
