"""Where a message would go, and why it would not go elsewhere."""

from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from redmq_client.protocol.errors import RedMQError
from redmq_client.protocol.names import join_address
from redmq_server.model.records import BindingRecord, DestinationKind
from redmq_server.plugins.errors import printable
from redmq_server.routing.table import RoutingTable
from redmq_server.routing.traversal import Trace, Traversal, Via, Visit

MAX_MISSES = 10
# A message may have thousands of further keys, and looking for near misses is slow.
MAX_EXPLAINED_KEYS = 4


class Bound(Struct, frozen=True):
    """A binding of the exchange in hand."""

    key: str
    arguments: dict[str, Any]
    kind: DestinationKind
    destination: str


class Miss(Struct, frozen=True):
    """Why a binding did not match. With no binding, it is a remark on the message or the exchange."""

    reason: str
    binding: Bound | None = None


class Hop(Struct, frozen=True):
    """One exchange that the message crosses. It comes from the exchange `source`, by the means that `via` names."""

    exchange: str
    handler: str
    key: str
    via: Via
    source: str | None
    matched: list[Bound]
    misses: list[Miss]


class Reached(Struct, frozen=True):
    """A channel or broadcast that `exchange` gives the message to, and the address that receivers see."""

    kind: DestinationKind
    name: str
    address: str
    exchange: str
    # The handler named it with no binding.
    named: bool
    # It does not exist, and the send would create it.
    created: bool


class Explanation(Struct, frozen=True):
    """With an `error`, the send would fail at the last hop and reach nothing."""

    address: str
    hops: list[Hop]
    destinations: list[Reached]
    error: str | None = None


def explanation(table: RoutingTable, traversal: Traversal, error: RedMQError | None) -> Explanation:
    """Tell what a traced traversal did."""
    send = traversal.send
    hops, destinations = [], []
    for visit, trace in (traversal.traces or {}).items():
        exchange = visit.exchange
        matched = list({id(record): _bound(record) for record in trace.matched}.values())
        handler = exchange.record.handler if exchange.record else ""
        source = visit.source.exchange.name if visit.source else None
        misses = _misses(table, traversal, visit, trace, MAX_MISSES)
        hops.append(Hop(exchange.name, handler, visit.keys[0], visit.via, source, matched, misses))
        for place in () if error else trace.reached:
            target = traversal.targets[place]
            address = join_address(*(target.address or (send.exchange, send.key)))
            created = target.create and not table.has_channel(target.name)
            kind: DestinationKind = "broadcast" if target.live else "channel"
            destinations.append(Reached(kind, target.name, address, exchange.name, target.named, created))
    return Explanation(join_address(send.exchange, send.key), hops, destinations, str(error) if error else None)


def nearest_miss(table: RoutingTable, traversal: Traversal) -> str | None:
    """The best reason from the first few exchanges at which a traced traversal went no further."""
    dead_ends = ((visit, trace) for visit, trace in (traversal.traces or {}).items() if not trace.routed)
    for visit, trace in islice(dead_ends, 4):
        for miss in _misses(table, traversal, visit, trace, 1):
            if miss.binding is None:
                return miss.reason
            return f"the nearest binding is {visit.exchange.prefix + miss.binding.key!r}: {miss.reason}"
    return None


def _misses(table: RoutingTable, traversal: Traversal, visit: Visit, trace: Trace, most: int) -> list[Miss]:
    exchange = visit.exchange
    handler = table.handlers.get(exchange.record.handler) if exchange.record else None
    misses = []
    if handler and handler.binding_use in ("each", "one") and not exchange.bindings.members and not trace.routed:
        misses.append(Miss(f"the exchange {exchange.name!r} has no bindings"))
    elif handler and hasattr(handler.cls, "explain"):
        told = set(map(id, trace.matched))
        try:
            for key in visit.keys[: MAX_EXPLAINED_KEYS if handler.each_key else 1]:
                found = table.plugin(handler).explain(exchange.address(key), traversal.message())
                for binding, reason in islice(found or (), len(trace.matched) + most):
                    record = binding.destination.record if binding else None
                    if record is None or id(record) not in told:
                        told.add(id(record))
                        misses.append(Miss(printable(str(reason)), _bound(record) if record else None))
                    if len(misses) >= most:
                        break
        except BaseException as error:
            misses.append(Miss(str(handler.report(error, "explain"))))
    return misses[:most] + [Miss(remark) for remark in trace.remarks[:most]]


def _bound(record: BindingRecord) -> Bound:
    # JSON has no form for some of AMQP's values.
    arguments = msgspec.to_builtins(record.arguments, str_keys=True, enc_hook=repr)
    return Bound(record.key, arguments, record.kind, record.destination)
