"""Where a message would go, and why it would not go elsewhere."""

import base64
import functools
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, cast

import msgspec
from msgspec import Struct

from redmq_client.protocol.envelope import Kind, decode_body, decode_headers
from redmq_client.protocol.errors import RedMQError
from redmq_client.protocol.names import join_address
from redmq_server.interfaces import NearMiss
from redmq_server.model.records import BindingRecord, DestinationKind
from redmq_server.model.sending import Copy
from redmq_server.plugins.errors import printable, traceback_text
from redmq_server.routing.table import RoutingTable
from redmq_server.routing.traversal import Trace, Traversal, Via, Visit

MAX_MISSES = 10
# Of changed copies, for all destinations together.
MAX_SHOWN_BYTES = 4 * 2**20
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


class ShownCopy(Struct, frozen=True):
    """A changed copy. Bytes are in base64. It has no `body` or `headers` where those are not shown."""

    kind: Kind
    size: int
    body: Any = None
    headers: dict[str, Any] | None = None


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
    # What it gets, where a handler changed that.
    message: ShownCopy | None = None


class Explanation(Struct, frozen=True):
    """With an `error`, the send would fail, and reach only those `destinations` that are still listed."""

    address: str
    hops: list[Hop]
    destinations: list[Reached]
    error: str | None = None
    code: str | None = None
    traceback: str | None = None


def explanation(table: RoutingTable, traversal: Traversal, error: RedMQError | None) -> Explanation:
    """Tell what a traced traversal did."""
    send = traversal.send
    hops, destinations = [], []
    room = MAX_SHOWN_BYTES
    for visit, trace in (traversal.traces or {}).items():
        exchange = visit.exchange
        matched = list({id(record): _bound(record) for record in trace.matched}.values())
        handler = exchange.record.handler if exchange.record else ""
        source = visit.source.exchange.name if visit.source else None
        misses = _misses(traversal, visit, trace, MAX_MISSES)
        hops.append(Hop(exchange.name, handler, visit.keys[0], visit.via, source, matched, misses))
        for place in () if error else trace.reached:
            target = traversal.targets[place]
            address = join_address(*(target.address or (send.exchange, send.key)))
            created = target.create and not table.has_channel(target.name)
            kind: DestinationKind = "broadcast" if target.live else "channel"
            copy = None
            if changed := traversal.copies[target.copy - 1] if target.copy else None:
                room -= len(changed.body) + len(changed.headers)
                copy = _shown(changed) if room >= 0 else ShownCopy(changed.kind, len(changed.body))
            destinations.append(Reached(kind, target.name, address, exchange.name, target.named, created, copy))
    address = join_address(send.exchange, send.key)
    if error is None:
        return Explanation(address, hops, destinations)
    traceback = traceback_text(traversal.fault) if traversal.fault else None
    return Explanation(address, hops, destinations, str(error), error.code, traceback)


def nearest_miss(traversal: Traversal) -> str | None:
    """The best reason from the first few exchanges at which a traced traversal went no further."""
    dead_ends = ((visit, trace) for visit, trace in (traversal.traces or {}).items() if not trace.routed)
    for visit, trace in islice(dead_ends, 4):
        for miss in _misses(traversal, visit, trace, 1):
            if miss.binding is None:
                return miss.reason
            return f"the nearest binding is {visit.exchange.prefix + miss.binding.key!r}: {miss.reason}"
    return None


def _misses(traversal: Traversal, visit: Visit, trace: Trace, most: int) -> list[Miss]:
    exchange = visit.exchange
    handler = traversal.code.handlers.get(exchange.record.handler) if exchange.record else None
    misses = []
    if handler and handler.binding_use in ("each", "one") and not exchange.bindings.members and not trace.routed:
        misses.append(Miss(f"the exchange {exchange.name!r} has no bindings"))
    elif handler and hasattr(handler.cls, "explain") and (instance := traversal.code.made.get((handler.name, False))):
        told = set(map(id, trace.matched))
        try:
            for key in visit.keys[: MAX_EXPLAINED_KEYS if handler.each_key else 1]:
                ask = functools.partial(instance.plugin.explain, exchange.address(key), traversal.message(visit))
                found = functools.partial(_first, ask, len(trace.matched) + most)
                for binding, reason in handler.watchdog.run(handler.title, found) if instance.ready else ():
                    record = binding.destination.record if binding else None
                    if record is None or id(record) not in told:
                        told.add(id(record))
                        misses.append(Miss(printable(str(reason)), _bound(record) if record else None))
                    if len(misses) >= most:
                        break
        except BaseException as error:
            misses.append(Miss(str(handler.failure(error, "explain"))))
    return misses[:most] + [Miss(remark) for remark in trace.remarks[:most]]


def _first(ask: Callable[[], Iterable[NearMiss] | None], count: int) -> list[NearMiss]:
    return list(islice(ask() or (), count))


def _bound(record: BindingRecord) -> Bound:
    return Bound(record.key, _for_json(record.arguments), record.kind, record.destination)


def _shown(copy: Copy) -> ShownCopy:
    body = decode_body(copy.body, copy.kind)
    if isinstance(body, bytes):
        return ShownCopy("bytes", len(body), base64.b64encode(body).decode(), _for_json(decode_headers(copy.headers)))
    return ShownCopy(copy.kind, len(copy.body), body, _for_json(decode_headers(copy.headers)))


def _for_json(table: dict[str, Any]) -> dict[str, Any]:
    """JSON has no form for some of AMQP's values."""
    return cast(dict[str, Any], msgspec.to_builtins(table, str_keys=True, enc_hook=repr))
