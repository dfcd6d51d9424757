"""The index of one virtual host's bindings and taps. Routing, listings and removals all read this one."""

from collections.abc import Iterator, Mapping, ValuesView
from typing import Any

from redmq_server.model.destinations import Binding
from redmq_server.model.records import BindingRecord
from redmq_server.routing.multimap import MultiMap

# What `BindingRecord.identity` gives.
Identity = tuple[Any, ...]
Bindings = Mapping[Identity, BindingRecord]


class BindingSet:
    """Bindings in the order in which they came. Only the reactor changes it, and any thread may take a snapshot."""

    __slots__ = ("_snapshot", "_version", "members")

    def __init__(self) -> None:
        self.members: dict[Identity, Binding] = {}
        self._version = 0
        self._snapshot: tuple[int, tuple[Binding, ...]] = (0, ())

    def add(self, identity: Identity, binding: Binding) -> None:
        self.members[identity] = binding
        self._version += 1

    def remove(self, identity: Identity) -> Binding:
        binding = self.members.pop(identity)
        self._version += 1
        return binding

    def snapshot(self) -> tuple[Binding, ...]:
        # The version is read first, so a copy that a change overtakes is stored as already stale.
        version, (taken_at, bindings) = self._version, self._snapshot
        if taken_at != version:
            bindings = tuple(self.members.copy().values())
            self._snapshot = (version, bindings)
        return bindings


class TapSet(BindingSet):
    __slots__ = ("by_key",)

    def __init__(self) -> None:
        super().__init__()
        self.by_key: MultiMap[str, Binding] = MultiMap()

    def add(self, identity: Identity, binding: Binding) -> None:
        super().add(identity, binding)
        self.by_key.add(binding.key, binding)

    def remove(self, identity: Identity) -> Binding:
        tap = super().remove(identity)
        self.by_key.discard(tap.key, tap)
        return tap


class SourceView(Bindings):
    """One exchange's bindings and then its taps, as records. It holds no copy of them."""

    def __init__(self, exchange: str, bindings: BindingSet, taps: TapSet) -> None:
        self._exchange = exchange
        self.bindings = bindings
        # The default exchange shares this set with `channel`, so not every tap in it is this exchange's.
        self.taps = taps
        self.tap_count = 0

    def __len__(self) -> int:
        return len(self.bindings.members) + self.tap_count

    def __iter__(self) -> Iterator[Identity]:
        yield from self.bindings.members
        yield from (identity for identity, tap in self.taps.members.items() if tap.exchange == self._exchange)

    def __getitem__(self, identity: Identity) -> BindingRecord:
        return (self.bindings.members.get(identity) or self.taps.members[identity]).destination.record

    def values(self) -> ValuesView[BindingRecord]:
        return _Records(self)

    def records(self) -> Iterator[BindingRecord]:
        yield from (binding.destination.record for binding in self.bindings.members.values())
        yield from (tap.destination.record for tap in self.taps.members.values() if tap.exchange == self._exchange)


class _Records(ValuesView[BindingRecord]):
    """The inherited iterator would hash every identity again."""

    _mapping: SourceView

    def __iter__(self) -> Iterator[BindingRecord]:
        return self._mapping.records()


class BindingIndex:
    """It keeps no empty entry. Adding or removing a binding costs the same however many there are."""

    def __init__(self) -> None:
        self.by_source: dict[str, SourceView] = {}
        # By the destination's kind and name.
        self.by_destination: dict[tuple[str, str], dict[Identity, BindingRecord]] = {}
        # By the name of the tap's own broadcast.
        self.taps: dict[str, BindingRecord] = {}

    def add(self, record: BindingRecord, bindings: BindingSet, taps: TapSet) -> Binding | None:
        """Put it in one of its exchange's two sets. Returns None if it was here already."""
        identity = record.identity()
        arriving = self.by_destination.setdefault((record.kind, record.destination), {})
        if identity in arriving:
            return None
        arriving[identity] = record
        if (source := self.by_source.get(record.exchange)) is None:
            source = self.by_source[record.exchange] = SourceView(record.exchange, bindings, taps)
        if record.owner:
            self.taps[record.destination] = record
            source.tap_count += 1
        (taps if record.owner else bindings).add(identity, binding := Binding.of(record))
        return binding

    def remove(self, record: BindingRecord) -> Binding | None:
        identity, destination = record.identity(), (record.kind, record.destination)
        stored = self.by_destination.get(destination, {}).pop(identity, None)
        if stored is None:
            return None
        if not self.by_destination[destination]:
            del self.by_destination[destination]
        source = self.by_source[stored.exchange]
        if stored.owner:
            source.tap_count -= 1
        if self.taps.get(stored.destination) is stored:
            del self.taps[stored.destination]
        binding = (source.taps if stored.owner else source.bindings).remove(identity)
        if not source:
            del self.by_source[stored.exchange]
        return binding
