"""Exchanges, and the map that they make with their bindings."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from redmq_client.protocol.errors import UnknownExchange
from redmq_server.auth.permissions import DEFAULT_EXCHANGE
from redmq_server.broker import Catalog
from redmq_server.model.records import BindingRecord, ExchangeRecord
from redmq_server.protocols.amqp.declarations import clean_name
from redmq_server.protocols.http.api_request import ApiRequest, etag, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_items
from redmq_server.protocols.http.rates import OF_EXCHANGES
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import ExchangeEntry, checked_table, convert
from redmq_server.protocols.rabbitmq.exporting import exchange_fields
from redmq_server.protocols.rabbitmq.pacing import paced

route = Routes()

MAP_BINDINGS = 60


class ExchangeEdit(Struct, forbid_unknown_fields=True):
    alternate: str | UnsetType | None = UNSET
    arguments: dict[str, Any] | None = None


def own_name(name: str) -> str:
    """A path cannot hold the nameless exchange's name, so RabbitMQ gives it another."""
    return "" if name == DEFAULT_EXCHANGE else name


def visible_exchange(catalog: Catalog, name: str) -> ExchangeRecord:
    record = catalog.vhost.router.exchange(own_name(name))
    if record is None or not catalog.sees(record.name):
        raise UnknownExchange(f"no exchange {name!r} in virtual host {catalog.vhost.name!r}")
    return catalog.as_seen(record)


def searched_text(binding: BindingRecord) -> str:
    return f"{binding.exchange}@{binding.key} {binding.destination} {binding.arguments or ''}"


def _routing(call: ApiRequest, catalog: Catalog, record: ExchangeRecord) -> Row:
    return {
        "handler": record.handler,
        "handler_loaded": record.handler in call.broker.plugins.routes,
        "alternate": record.alternate,
        "alternate_missing": record.alternate is not None and catalog.vhost.exchange(record.alternate) is None,
    }


async def _row(call: ApiRequest, catalog: Catalog, record: ExchangeRecord) -> Row:
    vhost = catalog.vhost
    policy = vhost.policy(record) if record.name else None
    row = exchange_fields(catalog.as_seen(vhost.exchange(record.name) or record)) | {
        "policy": policy and policy.name,
        **_routing(call, catalog, record),
        "etag": etag(vhost.exchange(record.name) or record),
        "built_in": record.name in vhost.built_in and record.name not in vhost.exchanges,
        "bindings": catalog.binding_count(record.name),
    }
    if call.wants("message_stats"):
        rates = await call.rates(counts=True)
        row["message_stats"] = rates.counts(rates.past.exchanges([(vhost.name, record.name)]), OF_EXCHANGES)
    return row


@route("GET", "exchanges", "exchanges/{vhost}")
async def list_exchanges(call: ApiRequest, vhost: str | None = None) -> Response:
    async def rows(some: Sequence[tuple[Catalog, ExchangeRecord]]) -> list[Row]:
        return [await _row(call, *each) for each in some]

    found = [(catalog, record) for catalog in call.catalogs(vhost) for record in catalog.exchanges()]
    return await list_items(call.query, found, rows, lambda each: each[1].name, {"name": lambda each: each[1].name})


@route("GET", "exchanges/{vhost}/{name}")
async def get_exchange(call: ApiRequest, vhost: str, name: str) -> Row:
    catalog = call.admin.catalog(vhost)
    return await _row(call, catalog, visible_exchange(catalog, name))


@route("PUT", "exchanges/{vhost}/{name}")
async def put_exchange(call: ApiRequest, vhost: str, name: str) -> Response:
    fields = {"type": "direct", "durable": False} | await call.fields() | {"name": own_name(clean_name(name))}
    entry = convert(fields, ExchangeEntry)
    record = entry.record(vhost)
    # A native record has no declare to carry its arguments, and its alternate is a field of its own.
    own = {key: value for key, value in entry.table().items() if key != "alternate-exchange" and entry.redmq.native}
    async with call.session(vhost) as session:
        existed = session.vhost.exchange(record.name) is not None
        await session.declare_exchange(record, own or None, call.precondition(f"the exchange {name!r}"))
    return stored(existed)


@route("PATCH", "exchanges/{vhost}/{name}", conditional=True)
async def edit_exchange(call: ApiRequest, vhost: str, name: str) -> None:
    """A PUT keeps RabbitMQ's rule, by which it changes no arguments."""
    edit = await call.body(ExchangeEdit)
    arguments = None if edit.arguments is None else checked_table(edit.arguments)
    async with call.session(vhost) as session:
        check = call.precondition(f"the exchange {name!r}")
        await session.edit_exchange(own_name(name), edit.alternate, arguments, check)


@route("DELETE", "exchanges/{vhost}/{name}")
async def delete_exchange(call: ApiRequest, vhost: str, name: str) -> None:
    async with call.session(vhost) as session:
        await session.delete_exchange(own_name(name), call.flag("if-unused"))


@route("GET", "map/{vhost}")
async def get_map(call: ApiRequest, vhost: str) -> Row:
    """As much of the topology as fits a picture: the first bindings in which `name` occurs, and their ends.

    `exchange` narrows it to the bindings from and to that one.
    """
    catalog, wanted = call.admin.catalog(vhost), call.query.get("name", "").casefold()
    only = call.query.get("exchange")
    only = only and own_name(only)
    shown: list[BindingRecord] = []
    total = 0
    async for binding in paced(catalog.bindings()):
        touches = only in (None, binding.exchange) or (binding.kind, binding.destination) == ("exchange", only)
        if touches and wanted in searched_text(binding).casefold():
            total += 1
            shown += [binding] if total <= MAP_BINDINGS else []
    exchanges = {record.name: record for record in catalog.exchanges()}
    # One that the user declared is worth drawing with no bindings, if there is room.
    declared = (name for name in exchanges if name in catalog.vhost.exchanges and wanted in name.casefold())
    names = [binding.exchange for binding in shown] + [b.destination for b in shown if b.kind == "exchange"]
    names += islice(declared, MAP_BINDINGS - len(shown)) if only is None else [only]
    names += [exchanges[name].alternate or name for name in names if name in exchanges]
    channels = {binding.destination for binding in shown if binding.kind == "channel"} & catalog.vhost.channels.keys()
    statuses = await catalog.status([catalog.vhost.channels[name] for name in channels])
    return {
        "total": total,
        "bindings": [
            {
                "exchange": b.exchange,
                "key": b.key,
                "arguments": b.arguments,
                "kind": b.kind,
                "destination": b.destination,
            }
            for b in shown
        ],
        "exchanges": [
            {"name": name, **_routing(call, catalog, exchanges[name])}
            for name in dict.fromkeys(names)
            if name in exchanges
        ],
        "channels": [{"name": status.record.name, "messages_ready": status.stats.ready} for status in statuses],
    }
