"""The entries of RabbitMQ's definitions files, and the records that they stand for.

The HTTP API takes the same shapes. What RabbitMQ has no field for is under the key `redmq`.
"""

import base64
from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.auth.tags import ADMINISTRATOR, clean_tags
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
    GrantRecord,
    LimitRecord,
    PolicyRecord,
    Record,
    TopicGrantRecord,
    UserRecord,
    VhostRecord,
)
from redmq_server.topology.validation import limit_record

T = TypeVar("T")
Hashing = Literal["argon2", "sha256", "sha512", "md5"]

ALGORITHMS: dict[Hashing, str] = {
    "argon2": "argon2",
    "sha256": "rabbit_password_hashing_sha256",
    "sha512": "rabbit_password_hashing_sha512",
    "md5": "rabbit_password_hashing_md5",
}
# Four bytes of salt, then the digest.
HASH_BYTES: dict[Hashing, int] = {"sha256": 4 + 32, "sha512": 4 + 64, "md5": 4 + 16}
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


class VhostSettings(Entry, kw_only=True):
    description: str | None = None
    tags: str | list[str] | None = None
    default_queue_type: str | None = None


class VhostEntry(VhostSettings, kw_only=True):
    """Versions of RabbitMQ differ in whether they write the settings in the entry, in its `metadata`, or in both."""

    harmless = ("tracing", "limits")

    name: str
    metadata: Table = None
    # How the management interface of 3.11 to 3.13 spells it.
    defaultqueuetype: str | None = None

    def changes(self) -> dict[str, Any]:
        """The fields of a `VhostRecord` that it gives."""
        inner = convert(dict(self.metadata or {}), VhostSettings)
        kinds = (self.default_queue_type, self.defaultqueuetype, inner.default_queue_type)
        tags = inner.tags if self.tags is None else self.tags
        given = {
            "description": storable(inner.description if self.description is None else self.description, "description"),
            "tags": None if tags is None else _tags(tags),
            "default_queue_type": next((kind for kind in kinds if kind not in (None, "", "undefined")), None),
        }
        return {name: value for name, value in given.items() if value is not None}

    def record(self, vhost: str) -> VhostRecord:
        return VhostRecord(check_name(self.name, "virtual host"), **self.changes())


def _tags(given: str | list[str]) -> tuple[str, ...]:
    return clean_tags(given.split(",") if isinstance(given, str) else given)


class UserExtras(Struct, frozen=True, gc=False):
    # Made in RedMQ, and so not held to what RabbitMQ would allow.
    native: bool | None = None
    # For a PUT that changes only the tags.
    keep_password: bool = False
    # An Argon2 hash, over which RabbitMQ would refuse the whole file if it were in the usual place.
    password_hash: str | None = None


class UserEntry(Entry, kw_only=True):
    harmless = ("limits",)

    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: str | list[str] | None = None
    # How versions before 2.6 said it.
    administrator: bool = False
    redmq: UserExtras = UserExtras()

    def __repr__(self) -> str:
        return f"UserEntry(name={self.name!r})"

    def record(self, vhost: str) -> UserRecord:
        """A plain `password` is left for the caller to hash, since that is slow."""
        if self.password and self.password_hash:
            raise Invalid("it has both a password and a password_hash")
        storable(self.password, "password")
        name, tags = check_name(self.name, "user"), _tags(self.tags or [])
        tags = clean_tags([*tags, ADMINISTRATOR]) if self.administrator else tags
        if own_hash := self.redmq.password_hash:
            if not (own_hash.startswith("$argon2") and own_hash.isascii()):
                raise Invalid("its redmq.password_hash is not an Argon2 hash")
            return UserRecord(name, own_hash, "argon2", tags, not self.redmq.native)
        return UserRecord(name, self.password_hash or "", self._hashing(), tags, not self.redmq.native)

    def _hashing(self) -> Hashing:
        if not self.password_hash:
            return "sha256"
        named = [
            own for own, theirs in ALGORITHMS.items() if (self.hashing_algorithm or theirs).lower() in (own, theirs)
        ]
        if not named:
            raise Lacking(f"RedMQ has no hashing algorithm {self.hashing_algorithm!r:.80}")
        if "argon2" in named and self.password_hash.startswith("$argon2") and self.password_hash.isascii():
            return "argon2"
        try:
            size = len(base64.b64decode(self.password_hash, validate=True))
        except ValueError:
            raise Invalid("its password_hash is not base64") from None
        # Versions before 3.6 name no algorithm, but the length tells.
        for hashing in named:
            if HASH_BYTES.get(hashing) == size:
                return hashing
        raise Invalid(f"its password_hash has the wrong length for {self.hashing_algorithm or 'any hashing algorithm'}")


class GrantEntry(Entry, kw_only=True):
    user: str
    configure: str
    write: str
    read: str

    def record(self, vhost: str) -> GrantRecord:
        patterns = (storable(pattern, "pattern") for pattern in (self.configure, self.write, self.read))
        return GrantRecord(vhost, check_name(self.user, "user"), *patterns)


class TopicGrantEntry(Entry, kw_only=True):
    user: str
    exchange: str
    write: str
    read: str

    def record(self, vhost: str) -> TopicGrantRecord:
        texts = (storable(text, "name or pattern") for text in (self.exchange, self.write, self.read))
        return TopicGrantRecord(vhost, check_name(self.user, "user"), *texts)


class VhostLimitEntry(Entry, kw_only=True):
    name: str
    value: int

    def record(self, vhost: str) -> LimitRecord:
        return limit_record("vhost", vhost, self.name, self.value)


class UserLimitEntry(Entry, kw_only=True):
    user: str
    name: str
    value: int

    def record(self, vhost: str) -> LimitRecord:
        return limit_record("user", self.user, self.name, self.value)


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
        options = channel_options(arguments)
        if self.redmq.options is not None:
            options = checked_table(self.redmq.options)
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
