"""One exchange in memory: its record, its bindings and its taps."""

from collections.abc import Hashable, Iterator

import msgspec

from redmq_client.protocol.names import join_address
from redmq_server.model.address import Address
from redmq_server.model.destinations import Binding, read_only
from redmq_server.model.records import BindingRecord, ExchangeRecord
from redmq_server.model.sending import Route
from redmq_server.routing.bag import Index
from redmq_server.routing.calls import Choice


class Table:
    """Bindings in the order in which they came. Only the reactor changes it, and any thread may take a snapshot."""

    __slots__ = ("_snapshot", "_version", "bindings", "broken")

    def __init__(self) -> None:
        self.bindings: dict[Hashable, Binding] = {}
        # Bindings that the handler failed to take in, with the error. Routing without them would lose messages.
        self.broken: dict[Binding, str] = {}
        self._version = 0
        self._snapshot: tuple[int, tuple[Binding, ...]] = (0, ())

    def add(self, record: BindingRecord) -> Binding | None:
        """The new binding, or None if it was here already."""
        identity = _identity(record)
        if identity in self.bindings:
            return None
        binding = self.bindings[identity] = Binding.of(record)
        self._version += 1
        return binding

    def remove(self, record: BindingRecord) -> Binding | None:
        binding = self.bindings.pop(_identity(record), None)
        self._version += 1
        return binding

    def snapshot(self) -> tuple[Binding, ...]:
        # The version is read first, so a copy that a change overtakes is stored as already stale.
        version, (taken_at, bindings) = self._version, self._snapshot
        if taken_at != version:
            bindings = tuple(self.bindings.copy().values())
            self._snapshot = (version, bindings)
        return bindings

    def records(self) -> Iterator[BindingRecord]:
        return (binding.destination.record for binding in self.snapshot())


class Taps(Table):
    __slots__ = ("by_key",)

    def __init__(self) -> None:
        super().__init__()
        self.by_key: Index[str, Binding] = Index()

    def add(self, record: BindingRecord) -> Binding | None:
        if tap := super().add(record):
            self.by_key.add(tap.key, tap)
        return tap

    def remove(self, record: BindingRecord) -> Binding | None:
        if tap := super().remove(record):
            self.by_key.discard(tap.key, tap)
        return tap


def _identity(record: BindingRecord) -> Hashable:
    arguments = msgspec.msgpack.encode(record.arguments, order="deterministic") if record.arguments else b""
    return record.key, record.kind, record.destination, arguments


class ExchangeState:
    """With no `record`, it only keeps the bindings of an exchange that this broker does not have."""

    __slots__ = ("arguments", "by_choice", "by_key", "name", "prefix", "record", "table", "taps", "vhost")

    def __init__(self, vhost: str, name: str) -> None:
        self.vhost = vhost
        self.name = name
        self.prefix = join_address(name, "")
        self.table = Table()
        self.taps = Taps()
        # Routes that were worked out before. `Memo` fills and empties these.
        self.by_key: dict[str, Route] = {}
        self.by_choice: dict[Choice, Route] = {}
        self.describe(None)

    def describe(self, record: ExchangeRecord | None) -> None:
        self.record = record
        self.arguments = read_only(record.declared.arguments if record and record.declared else {})

    def address(self, key: str) -> Address:
        """`Address((self.name, key), self.vhost)`, at a third of the cost, for a key that is known to be good."""
        address = str.__new__(Address, self.prefix + key)
        address.exchange = self.name
        address.key = key
        address.vhost = self.vhost
        return address
