"""The places that a handler can send a message to, and the bindings that name them."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar, Literal

from msgspec import Struct

from redmq_client.protocol.errors import Invalid
from redmq_server.model.address import Address
from redmq_server.model.message import Message, ReadOnlyDict
from redmq_server.model.records import BindingRecord, DestinationKind

# "bound" came from a binding. A "loose" name may still begin with the prefix that is being routed.
Naming = Literal["bound", "exact", "loose"]
# A destination as a plain value, which hashes at C's speed: its kind, its name, how it was named, the key that an
# exchange goes on with, the address that receivers see, and the number of its changed copy among those in the
# handler's result. None and 0 leave those as they are.
DestinationSpec = tuple[DestinationKind, str, Naming, str | None, tuple[str, str] | None, int]

_NO_ARGUMENTS = ReadOnlyDict()


def _text(name: object, kind: str) -> str:
    if not isinstance(name, str):
        raise Invalid(f"the name of a {kind} must be text, not {type(name).__name__}")
    # Of a subclass, such as an enum, this gives the plain text.
    return str.__str__(name)


class Destination:
    """The base of `Channel`, `Broadcast` and `Exchange`. Two are equal when they name the same place."""

    __slots__ = ("record", "spec")

    kind: ClassVar[DestinationKind]
    spec: DestinationSpec
    # Only the destination of a binding has this.
    record: BindingRecord

    @property
    def name(self) -> str:
        return self.spec[1]

    def with_message(self, message: Message) -> "WithMessage":
        """This destination, to be given a copy from `message.replace` in place of the message."""
        return WithMessage(self, message)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Destination):
            return NotImplemented
        return (self.kind, self.name, self.spec[3]) == (other.kind, other.name, other.spec[3])

    def __hash__(self) -> int:
        return hash(self.spec[:2])

    def __repr__(self) -> str:
        key = self.spec[3]
        return f"{type(self).__name__}({(self.name if key is None else (self.name, key))!r})"


class WithMessage(Struct, frozen=True, gc=False):
    """A destination and the changed copy that it gets."""

    destination: Destination
    message: Message

    @property
    def name(self) -> str:
        return self.destination.name

    def with_message(self, message: Message) -> "WithMessage":
        return WithMessage(self.destination, message)


class _Endpoint(Destination):
    __slots__ = ()

    def __init__(self, name: str, redis: object = None) -> None:
        kind = self.kind
        if type(name) is not str:
            if isinstance(name, Address):
                self.spec = (kind, name.key, "exact", None, None, 0)
                return
            name = _text(name, kind)
        if "@" not in name:
            self.spec = (kind, name, "exact", None, None, 0)
        elif name.startswith(f"{kind}@"):
            self.spec = (kind, name[len(kind) + 1 :], "exact", None, None, 0)
        else:
            self.spec = (kind, name, "loose", None, None, 0)


class Channel(_Endpoint):
    """A channel, which is created if it is missing.

    An `Address` names it by its key. Other text is the name, less a leading `channel@` or the prefix being routed.
    The broker does the storing, in its own Redis, so `redis` changes nothing.
    """

    __slots__ = ()
    kind = "channel"


class Broadcast(_Endpoint):
    """A broadcast. It is named as a `Channel` is, with `broadcast@` as the prefix."""

    __slots__ = ()
    kind = "broadcast"


class Exchange(Destination):
    """Route on from `exchange@key`, or from an `(exchange, key)` pair. A bare name keeps the key."""

    __slots__ = ()
    kind = "exchange"

    def __init__(self, address: str | tuple[str, str]) -> None:
        if isinstance(address, Address):
            address = (address.exchange, address.key)
        if isinstance(address, tuple) and len(address) == 2:
            self.spec = ("exchange", _text(address[0], "destination"), "exact", _text(address[1], "key"), None, 0)
        else:
            name, at, key = _text(address, "destination").partition("@")
            self.spec = ("exchange", name, "exact", key if at else None, None, 0)


_CLASSES: dict[str, type[Destination]] = {"channel": Channel, "broadcast": Broadcast, "exchange": Exchange}


class Binding(Struct, frozen=True, eq=False, gc=False):
    """A binding, as a handler sees it. It stays the same object while it exists, and hashes by identity."""

    exchange: str
    key: str
    arguments: Mapping[str, Any]
    destination: Destination

    @classmethod
    def of(cls, record: BindingRecord) -> "Binding":
        destination = object.__new__(_CLASSES[record.kind])
        destination.spec = (record.kind, record.destination, "bound", None, None, 0)
        destination.record = record
        return cls(record.exchange, record.key, read_only(record.arguments), destination)


def read_only(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """A copy through which a plugin cannot change a record."""
    return ReadOnlyDict(deepcopy(arguments)) if arguments else _NO_ARGUMENTS
