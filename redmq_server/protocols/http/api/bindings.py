"""Bindings. A path names one by its ends and its `properties_key`."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from redmq_client.protocol.errors import NotFound
from redmq_server.model.records import BindingRecord, ChannelRecord, DestinationKind
from redmq_server.protocols.http.api.exchanges import own_name, searched_text, visible_exchange
from redmq_server.protocols.http.api.queues import visible_channel
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_items
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import DESTINATION_TYPES, BindingEntry
from redmq_server.protocols.rabbitmq.exporting import binding_fields
from redmq_server.protocols.rabbitmq.pacing import paced

route = Routes()

BETWEEN = "bindings/{vhost}/e/{source}/{letter}/{destination}"
KINDS = {name[0]: kind for kind, name in DESTINATION_TYPES.items()}
SORT_KEYS = {
    "source": attrgetter("exchange"),
    "routing_key": attrgetter("key"),
    "destination": attrgetter("destination"),
}


def properties_key(record: BindingRecord) -> str:
    key = quote_plus(record.key).replace("~", "%7E")
    if record.key in (".", ".."):
        key = key.replace(".", "%2E")
    if record.arguments:
        return f"{key}~{hashlib.sha256(record.identity()[-1]).hexdigest()[:16]}"
    return key or "~"


def _row(record: BindingRecord) -> Row:
    return binding_fields(record) | {"properties_key": properties_key(record)}


async def _rows(records: Sequence[BindingRecord]) -> list[Row]:
    return [_row(record) for record in records]


async def _list(call: ApiRequest, records: Iterable[BindingRecord], channels: Iterable[ChannelRecord] = ()) -> Response:
    """RabbitMQ shows each of the `channels` as bound to the nameless exchange. `implicit=false` leaves that out."""
    if call.flag("implicit", default=True):
        records = chain((BindingRecord(c.vhost, "", c.name, "channel", c.name) for c in channels), records)
    found = [record async for record in paced(records)]
    return await list_items(call.query, found, _rows, searched_text, SORT_KEYS)


def _kind(letter: str) -> DestinationKind:
    if letter not in KINDS:
        raise NotFound("a destination is q (queue), e (exchange) or b (broadcast)")
    return KINDS[letter]


async def find_binding(
    call: ApiRequest, vhost: str, source: str, letter: str, destination: str, key: str
) -> BindingRecord:
    """Ansible and others put `key` in a path as it is, so that it arrives decoded. RabbitMQ takes that too."""
    decoded = None
    async for record in paced(call.admin.catalog(vhost).bindings(own_name(source), (_kind(letter), destination))):
        if (own := properties_key(record)) == key:
            return record
        if key in (unquote(own), unquote_plus(own)):
            decoded = record
    if decoded:
        return decoded
    raise NotFound(f"{destination!r} has no such binding to {source!r}")


@route("GET", "bindings", "bindings/{vhost}")
async def list_bindings(call: ApiRequest, vhost: str | None = None) -> Response:
    catalogs = call.catalogs(vhost)
    bindings = (binding for catalog in catalogs for binding in catalog.bindings())
    return await _list(call, bindings, (channel for catalog in catalogs for channel in catalog.channels()))


@route("GET", "queues/{vhost}/{name}/bindings")
async def list_to_queue(call: ApiRequest, vhost: str, name: str) -> Response:
    catalog = call.admin.catalog(vhost)
    return await _list(call, catalog.bindings(destination=("channel", name)), [visible_channel(catalog, name)])


@route("GET", "exchanges/{vhost}/{name}/bindings/source")
async def list_from_exchange(call: ApiRequest, vhost: str, name: str) -> Response:
    catalog = call.admin.catalog(vhost)
    name = visible_exchange(catalog, name).name
    return await _list(call, catalog.bindings(source=name), () if name else catalog.channels())


@route("GET", "exchanges/{vhost}/{name}/bindings/destination")
async def list_to_exchange(call: ApiRequest, vhost: str, name: str) -> Response:
    catalog = call.admin.catalog(vhost)
    return await _list(call, catalog.bindings(destination=("exchange", visible_exchange(catalog, name).name)))


@route("GET", BETWEEN)
async def list_between(call: ApiRequest, vhost: str, source: str, letter: str, destination: str) -> Response:
    catalog, source = call.admin.catalog(vhost), own_name(source)
    by_name = [visible_channel(catalog, destination)] if (source, letter) == ("", "q") else []
    return await _list(call, catalog.bindings(source, (_kind(letter), destination)), by_name)


@route("POST", BETWEEN)
async def bind(call: ApiRequest, vhost: str, source: str, letter: str, destination: str) -> Response:
    kind = DESTINATION_TYPES[_kind(letter)]
    entry = await call.body(BindingEntry, source=own_name(source), destination=destination, destination_type=kind)
    record = entry.record(vhost)
    async with call.session(vhost) as session:
        await session.bind(record, check=call.precondition("the binding"))
    return Response(201, (), {"Location": f"{quote(destination, safe='')}/{quote(properties_key(record), safe='')}"})


@route("GET", BETWEEN + "/{key}")
async def get_binding(call: ApiRequest, vhost: str, source: str, letter: str, destination: str, key: str) -> Row:
    return _row(await find_binding(call, vhost, source, letter, destination, key))


@route("DELETE", BETWEEN + "/{key}")
async def unbind(call: ApiRequest, vhost: str, source: str, letter: str, destination: str, key: str) -> None:
    record = await find_binding(call, vhost, source, letter, destination, key)
    async with call.session(vhost) as session:
        await session.unbind(record)
