"""Channels, which RabbitMQ's API calls queues."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from redmq_client.protocol.errors import NotFound
from redmq_server.broker import Catalog, ChannelStatus
from redmq_server.model.arguments import queue_type
from redmq_server.model.options import Options
from redmq_server.model.records import ChannelRecord, Declared
from redmq_server.model.stats import QueueStats
from redmq_server.protocols.amqp.declarations import check_queue
from redmq_server.protocols.http.api.connections import consumer_rows
from redmq_server.protocols.http.api_request import ApiRequest, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_items
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.http.survey import dead_letter_channel, with_rates
from redmq_server.protocols.rabbitmq.entries import QueueEntry, convert
from redmq_server.protocols.rabbitmq.exporting import queue_fields

route = Routes()

FIGURES: dict[str, Callable[[QueueStats], Any]] = {
    "messages": lambda stats: stats.ready + stats.in_flight + stats.delayed,
    "messages_ready": attrgetter("ready"),
    "messages_unacknowledged": attrgetter("in_flight"),
    "messages_delayed": attrgetter("delayed"),
    "message_bytes_ready": attrgetter("bytes"),
    "oldest_message_age": attrgetter("age"),
    "consumers": attrgetter("consumers"),
}


def visible_channel(catalog: Catalog, name: str) -> ChannelRecord:
    if not catalog.sees(name):
        raise NotFound(f"no channel {name!r} in virtual host {catalog.vhost.name!r}")
    return catalog.vhost.channel(name)


def _row(call: ApiRequest, catalog: Catalog, status: ChannelStatus, ready: dict[str, int]) -> Row:
    record, stats = status.record, status.stats
    dead = dead_letter_channel(status)
    dead = dead if dead is not None and catalog.sees(dead) else None
    operator_policy = catalog.vhost.operator_policy(record)
    counts = {"publish": stats.received, "deliver_get": stats.delivered, "ack": stats.acked}
    counts |= {"dead_letter": stats.dead_lettered, "drop": stats.dropped}
    return {
        **queue_fields(record),
        **{name: figure(stats) for name, figure in FIGURES.items()},
        "type": queue_type(record.declared),
        "state": "running",
        "exclusive": record.owner is not None,
        "policy": status.policy,
        "operator_policy": operator_policy and operator_policy.name,
        "effective_policy_definition": catalog.vhost.definition(record),
        "message_stats": with_rates(counts, call.survey.rates((record.vhost, record.name, record.generation), counts)),
        "dead_letter_channel": dead,
        "messages_dead": None if dead is None else ready.get(dead, 0),
        "options": record.options,
        "effective_options": status.options,
    }


async def _rows(call: ApiRequest, records: Sequence[ChannelRecord]) -> list[Row]:
    rows = []
    for vhost, group in groupby(records, key=attrgetter("vhost")):
        catalog = call.admin.catalog(vhost)
        statuses = await catalog.status(list(group))
        names = {dead_letter_channel(status) for status in statuses} - {status.record.name for status in statuses}
        dead = await catalog.status([catalog.vhost.channels[name] for name in catalog.vhost.channels.keys() & names])
        ready = {status.record.name: status.stats.ready for status in statuses + dead}
        rows += [_row(call, catalog, status, ready) for status in statuses]
    return rows


async def _figure_key(call: ApiRequest, catalogs: list[Catalog], field: str) -> Callable[[ChannelRecord], Any]:
    """Sorts by the shared survey, so that only the page that is shown is counted afresh."""
    values: dict[tuple[str, str], Any] = {}
    for catalog in catalogs:
        statuses = await call.survey.channels(catalog)
        ready = {status.record.name: status.stats.ready for status in statuses}
        for status in statuses:
            figure = FIGURES.get(field)
            value = figure(status.stats) if figure else ready.get(dead_letter_channel(status) or "")
            values[status.record.vhost, status.record.name] = value or 0
    return lambda record: values.get((record.vhost, record.name), 0)


@route("GET", "queues", "queues/{vhost}")
async def list_queues(call: ApiRequest, vhost: str | None = None) -> Response:
    catalogs = call.catalogs(vhost)
    keys: dict[str, Callable[[ChannelRecord], Any]] = {"vhost": attrgetter("vhost"), "name": attrgetter("name")}
    if (sort := call.query.get("sort", "")) in (*FIGURES, "messages_dead") and "page" in call.query:
        keys[sort] = await _figure_key(call, catalogs, sort)
    records = [record for catalog in catalogs for record in catalog.channels()]
    return await list_items(call.query, records, lambda some: _rows(call, some), attrgetter("name"), keys)


@route("GET", "queues/{vhost}/{name}")
async def get_queue(call: ApiRequest, vhost: str, name: str) -> Row:
    [row] = await _rows(call, [visible_channel(call.admin.catalog(vhost), name)])
    return row | {"consumer_details": await consumer_rows(call, vhost, name)}


@route("PUT", "queues/{vhost}/{name}")
async def put_queue(call: ApiRequest, vhost: str, name: str) -> Response:
    entry = convert({"durable": False} | await call.fields() | {"name": name}, QueueEntry)
    record = entry.record(vhost)
    check_queue(name, record.declared or Declared())
    async with call.session(vhost) as session:
        call.refuse_if_taken(name in session.vhost.channels and session.catalog.sees(name), f"the channel {name!r}")
        info = await session.declare_channel(name, entry.redmq.options, record.declared)
    return stored(not info.created)


@route("PUT", "queues/{vhost}/{name}/options")
async def put_options(call: ApiRequest, vhost: str, name: str) -> None:
    """Options that are left out go back to the policy's value or the default."""
    options = await call.fields()
    async with call.session(vhost) as session:
        await session.change_options(name, options, unset=set(Options.__struct_fields__) - options.keys())


@route("DELETE", "queues/{vhost}/{name}")
async def delete_queue(call: ApiRequest, vhost: str, name: str) -> None:
    async with call.session(vhost) as session:
        await session.delete_channel(name, call.flag("if-unused"), call.flag("if-empty"))


@route("DELETE", "queues/{vhost}/{name}/contents")
async def purge_queue(call: ApiRequest, vhost: str, name: str) -> None:
    async with call.session(vhost) as session:
        await session.purge(name)
