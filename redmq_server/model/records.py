"""The records that make up the topology. Redis holds them, and every broker keeps a copy.

Tags, and the names given with `field`, are what Redis has stored, and so never change.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from redmq_client.protocol.envelope import Kind
from redmq_server.model.options import Given

DestinationKind = Literal["channel", "broadcast", "exchange"]
Right = Literal["configure", "write", "read"]

QUEUE_TYPES = ("classic", "quorum", "stream")
UNROUTABLE = "redmq.unroutable"
DIRECT_REPLY_PREFIX = "amq.rabbitmq.reply-to."


class BaseRecord(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    def identity(self) -> tuple[Any, ...]:
        """What tells this record from others of its type."""
        raise NotImplementedError


class Owner(Struct, frozen=True, gc=False):
    """The connection that a private channel or a tap lives and dies with.

    `client` stays the same when a native client reconnects, which it has `grace` seconds to do.
    """

    node: str
    session: str
    client: str
    grace: float = 0


class Declared(Struct, frozen=True, omit_defaults=True, gc=False):
    """What an AMQP declare said. A later declare is compared with this alone."""

    durable: bool = True
    auto_delete: bool = False
    arguments: dict[str, Any] = {}


class VhostRecord(BaseRecord, frozen=True, tag="vhost"):
    name: str
    description: str = ""
    tags: tuple[str, ...] = ()
    # What an AMQP declare that names no type makes.
    default_queue_type: str = "classic"

    def identity(self) -> tuple[Any, ...]:
        return (self.name,)


class ExchangeRecord(BaseRecord, frozen=True, tag="exchange"):
    vhost: str
    name: str
    handler: str
    alternate: str | None = None
    internal: bool = False
    # Whether an `x-delay` header, in milliseconds, delays what is sent here.
    delayed: bool = False
    declared: Declared | None = None

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.name)


class ChannelRecord(BaseRecord, frozen=True, tag="channel"):
    vhost: str
    name: str
    options: Given = {}
    declared: Declared | None = None
    # Whether AMQP created it, so that it has RabbitMQ's defaults.
    amqp: bool = False
    owner: Owner | None = None
    # The user who chose its dead-letter address, whose permissions cover the channels that a handler names there.
    dead_letter_user: str | None = field(default=None, name="steward")
    # The topology version that created it, which tells it from an earlier channel of the same name.
    generation: int = field(default=0, name="born")

    @property
    def auto_delete(self) -> bool:
        """Whether it goes with its last consumer."""
        return self.amqp and self.declared is not None and self.declared.auto_delete

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.name)


class TombstoneRecord(BaseRecord, frozen=True, tag="grave"):
    """A deleted channel whose keys may still be in Redis."""

    vhost: str
    name: str
    generation: int = field(name="born")

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.name, self.generation)


class BindingRecord(BaseRecord, frozen=True, tag="binding"):
    """A binding. One with an `owner` is a tap: it only watches, through a broadcast of its own."""

    vhost: str
    exchange: str
    key: str
    kind: DestinationKind
    destination: str
    arguments: dict[str, Any] = {}
    owner: Owner | None = None

    def identity(self) -> tuple[Any, ...]:
        arguments = msgspec.msgpack.encode(self.arguments, order="deterministic")
        return (self.vhost, self.exchange, self.key, self.kind, self.destination, arguments)


class UserRecord(BaseRecord, frozen=True, tag="user"):
    """A user. `hashing` is "argon2", or "sha256", "sha512" or "md5" for RabbitMQ's salted hashes."""

    name: str
    password_hash: str
    hashing: Literal["argon2", "sha256", "sha512", "md5"] = "argon2"
    tags: tuple[str, ...] = ()
    # It came from a definitions file or RabbitMQ's API, so it may do only what RabbitMQ would let it.
    imported: bool = False

    def identity(self) -> tuple[Any, ...]:
        return (self.name,)

    def __repr__(self) -> str:
        return f"UserRecord(name={self.name!r}, tags={self.tags!r})"


class GrantRecord(BaseRecord, frozen=True, tag="grant"):
    """Regular expressions for the names that a user may use. An empty one allows nothing."""

    vhost: str
    user: str
    configure: str = ""
    write: str = ""
    read: str = ""

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.user)


class TopicGrantRecord(BaseRecord, frozen=True, tag="topic_grant"):
    """Regular expressions for the keys that a user may send with, and bind with, on one topic exchange."""

    vhost: str
    user: str
    exchange: str
    write: str = ""
    read: str = ""

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.user, self.exchange)


class VhostLimitRecord(BaseRecord, frozen=True, tag="vhost_limit"):
    """A negative `value` is no limit."""

    vhost: str
    name: Literal["max-connections", "max-queues"]
    value: int

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.name)


class UserLimitRecord(BaseRecord, frozen=True, tag="user_limit"):
    """A negative `value` is no limit. The channels are AMQP's."""

    user: str
    name: Literal["max-connections", "max-channels"]
    value: int

    def identity(self) -> tuple[Any, ...]:
        return (self.user, self.name)


class NoGuestRecord(BaseRecord, frozen=True, tag="no_guest"):
    """Some broker was given an administrator, so none accepts `guest` with the password `guest`."""

    def identity(self) -> tuple[Any, ...]:
        return ()


class PolicyRecord(BaseRecord, frozen=True, tag="policy"):
    """Settings for every name that matches `pattern`. `definition` has RabbitMQ's keys."""

    vhost: str
    name: str
    pattern: str
    definition: dict[str, Any]
    apply_to: Literal["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"] = "all"
    priority: int = 0
    # An operator policy sets ceilings, which hold whatever the ordinary policy and the channel say.
    operator: bool = False

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.name, "operator") if self.operator else (self.vhost, self.name)


class ScheduleRecord(BaseRecord, frozen=True, tag="schedule"):
    """A message that is sent by `cron` or `every` so many seconds, with the rights of `user`."""

    vhost: str
    name: str
    user: str
    exchange: str
    key: str
    body: bytes
    kind: Kind = "bytes"
    # A MessagePack map, or empty.
    headers: bytes = b""
    cron: str | None = None
    every: float | None = None
    timezone: str = "UTC"

    def identity(self) -> tuple[Any, ...]:
        return (self.vhost, self.name)


LimitRecord = VhostLimitRecord | UserLimitRecord


Record = (
    VhostRecord
    | ExchangeRecord
    | ChannelRecord
    | TombstoneRecord
    | BindingRecord
    | UserRecord
    | GrantRecord
    | TopicGrantRecord
    | PolicyRecord
    | VhostLimitRecord
    | UserLimitRecord
    | NoGuestRecord
    | ScheduleRecord
)


class Change(Struct, gc=False):
    """One atomic step of the topology: `remove` first, then `put`, each in order."""

    put: list[Record] = []
    remove: list[Record] = []
