"""Channels, which RabbitMQ's API calls queues."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from redmq_client.protocol.errors import Invalid, NotFound
from redmq_client.protocol.names import check_name
from redmq_server.broker import Catalog, unchecked
from redmq_server.model.arguments import is_stream
from redmq_server.model.options import Given, Options, parse_options
from redmq_server.model.records import ChannelRecord, Declared
from redmq_server.protocols.amqp.declarations import check_queue, clean_name, queue_declaration
from redmq_server.protocols.http.api.connections import consumers_among, reader_rows
from redmq_server.protocols.http.api.queue_rows import FIGURES, queue_rows
from redmq_server.protocols.http.api_request import ApiRequest, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_items
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.http.survey import dead_letter_channel
from redmq_server.protocols.rabbitmq.entries import QueueEntry, convert

route = Routes()


class OptionsEdit(Struct, forbid_unknown_fields=True):
    set: Given = {}
    unset: list[str] = []


def visible_channel(catalog: Catalog, name: str) -> ChannelRecord:
    if not catalog.sees(name):
        raise NotFound(f"no channel {name!r} in virtual host {catalog.vhost.name!r}")
    return catalog.vhost.channel(name)


def _lacks_dead_letter_target(catalog: Catalog, record: ChannelRecord) -> bool:
    """A dead letter that goes by way of `channel@` creates its channel."""
    vhost = catalog.vhost
    exchange, key = vhost.options(record).dead_letter_address(record.name) or ("channel", None)
    if not exchange and key is not None:
        return key not in vhost.channels and catalog.sees(key)
    return vhost.exchange(exchange) is None and catalog.sees(exchange)


def _bare(record: ChannelRecord, *, stream: bool) -> ChannelRecord:
    return replace(record, options={"stream": True} if stream else {})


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


@route("GET", "queues", "queues/detailed", "queues/{vhost}")
async def list_queues(call: ApiRequest, vhost: str | None = None) -> Response:
    catalogs = call.catalogs(vhost)
    keys: dict[str, Callable[[ChannelRecord], Any]] = {"vhost": attrgetter("vhost"), "name": attrgetter("name")}
    if (sort := call.query.get("sort", "")) in (*FIGURES, "messages_dead") and "page" in call.query:
        keys[sort] = await _figure_key(call, catalogs, sort)
    records = [record for catalog in catalogs for record in catalog.channels()]
    return await list_items(call.query, records, lambda some: queue_rows(call, some), attrgetter("name"), keys)


@route("GET", "queues/{vhost}/{name}")
async def get_queue(call: ApiRequest, vhost: str, name: str) -> Row:
    catalog = call.admin.catalog(vhost)
    [row] = await queue_rows(call, [record := visible_channel(catalog, name)])
    row |= {
        "default_options": catalog.vhost.options(_bare(record, stream=is_stream(record))),
        "dead_letter_missing": _lacks_dead_letter_target(catalog, record),
    }
    if is_stream(record) and call.wants("cursors"):
        row["cursors"] = await catalog.cursors(record)
    if call.wants("reader_details", "consumer_details", "exclusive_consumer_tag", "oldest_in_flight_age"):
        readers = await reader_rows(call, vhost, name)
        row |= {"reader_details": readers, "consumer_details": consumers_among(readers)}
        row["exclusive_consumer_tag"] = next((each["consumer_tag"] for each in readers if each["exclusive"]), None)
        ages = (each["oldest_in_flight_age"] for each in readers)
        row["oldest_in_flight_age"] = max((age for age in ages if age is not None), default=None)
    return row


@route("GET", "default-options/{vhost}")
async def get_default_options(call: ApiRequest, vhost: str) -> Options:
    """What a new native channel of that `name` would have. Policies depend on the name."""
    name = check_name(call.query.get("name", ""), "channel name", may_be_empty=True)
    return call.admin.catalog(vhost).vhost.options(_bare(ChannelRecord(vhost, name), stream=call.flag("stream")))


@route("PUT", "queues/{vhost}/{name}")
async def put_queue(call: ApiRequest, vhost: str, name: str) -> Response:
    name = clean_name(name)
    entry = convert({"durable": False} | await call.fields() | {"name": name}, QueueEntry)
    declared = entry.record(vhost).declared
    async with call.session(vhost) as session:
        if declared is None or entry.redmq.native:
            check_queue(name, declared or Declared())
        else:
            declared = queue_declaration(session.vhost, name, declared)
        # One that the user may not see must get the same refusal as one that is not there.
        check = call.precondition(f"the channel {name!r}") if session.catalog.sees(name) else unchecked
        info = await session.declare_channel(name, entry.redmq.options, declared, check=check)
    return stored(not info.created)


async def read_options(call: ApiRequest) -> OptionsEdit:
    """A PATCH names what changes. A PUT leaves every option that it does not give to the policy or the default."""
    if call.request.method == "PATCH":
        edit = await call.body(OptionsEdit)
        parse_options({name: getattr(Options(), name, None) for name in edit.unset})
        return edit
    options = await call.fields()
    return OptionsEdit(options, [name for name in Options.__struct_fields__ if name not in options])


@route("PUT", "queues/{vhost}/{name}/options", conditional=True)
@route("PATCH", "queues/{vhost}/{name}/options", conditional=True)
async def change_options(call: ApiRequest, vhost: str, name: str) -> None:
    edit = await read_options(call)
    async with call.session(vhost) as session:
        await session.change_options(name, edit.set, edit.unset, call.precondition(f"the channel {name!r}"))


@route("DELETE", "queues/{vhost}/{name}")
async def delete_queue(call: ApiRequest, vhost: str, name: str) -> None:
    async with call.session(vhost) as session:
        await session.delete_channel(name, call.flag("if-unused"), call.flag("if-empty"))


@route("DELETE", "queues/{vhost}/{name}/contents")
async def purge_queue(call: ApiRequest, vhost: str, name: str) -> None:
    """RabbitMQ refuses to purge a stream, so a script that purges every queue must not take one's history."""
    async with call.session(vhost) as session:
        if session.catalog.sees(name) and is_stream(session.vhost.channel(name)) and not call.flag("stream"):
            raise Invalid(f"{name!r} is a stream; to remove all that it keeps, ask with stream=true")
        await session.purge(name)


@route("POST", "queues/{vhost}/{name}/actions")
async def synchronise_mirrors(call: ApiRequest, vhost: str, name: str) -> None:
    """A channel has no mirrors, so it is in step already."""
    visible_channel(call.admin.catalog(vhost), name)
    if (await call.fields()).get("action") not in ("sync", "cancel_sync"):
        raise Invalid("the action must be sync or cancel_sync")
