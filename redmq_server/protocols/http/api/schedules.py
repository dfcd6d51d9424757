"""Schedules."""

import msgspec

from redmq_client.protocol.envelope import NO_HEADERS, Send
from redmq_client.protocol.errors import NotFound
from redmq_client.protocol.names import split_address
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response, json_response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import Table, checked_table

route = Routes()


class Schedule(msgspec.Struct, forbid_unknown_fields=True):
    address: str
    # Text is sent as text, and any other value as JSON.
    body: object
    headers: Table = None
    cron: str | None = None
    every: float | None = None
    timezone: str = "UTC"

    def send(self) -> Send:
        exchange, key = split_address(self.address)
        headers = msgspec.Raw(msgspec.msgpack.encode(checked_table(self.headers))) if self.headers else NO_HEADERS
        if isinstance(self.body, str):
            return Send(exchange, key, self.body.encode(), "text", None, headers)
        return Send(exchange, key, msgspec.json.encode(self.body), "json", None, headers)


async def _rows(call: ApiRequest, vhost: str | None) -> list[Row]:
    by_vhost = [await call.broker.schedules(call.user.name, each.vhost).list() for each in call.catalogs(vhost)]
    return [msgspec.structs.asdict(info) for infos in by_vhost for info in infos]


@route("GET", "schedules", "schedules/{vhost}")
async def list_schedules(call: ApiRequest, vhost: str | None = None) -> Response:
    return await list_rows(call.query, await _rows(call, vhost), "name", "address")


@route("GET", "schedules/{vhost}/{name}")
async def get_schedule(call: ApiRequest, vhost: str, name: str) -> Row:
    for row in await _rows(call, vhost):
        if row["name"] == name:
            return row
    raise NotFound(f"no schedule {name!r} in virtual host {vhost!r}")


@route("PUT", "schedules/{vhost}/{name}")
async def put_schedule(call: ApiRequest, vhost: str, name: str) -> Response:
    found, asked = call.admin.catalog(vhost).vhost, await call.body(Schedule)
    existed = name in found.schedules
    call.refuse_if_taken(existed, f"the schedule {name!r}")
    schedules = call.broker.schedules(call.user.name, found)
    info = await schedules.put(name, asked.send(), asked.cron, asked.every, asked.timezone)
    return json_response(info, 200 if existed else 201)


@route("DELETE", "schedules/{vhost}/{name}")
async def delete_schedule(call: ApiRequest, vhost: str, name: str) -> None:
    if not await call.broker.schedules(call.user.name, call.admin.catalog(vhost).vhost).remove(name):
        raise NotFound(f"no schedule {name!r} in virtual host {vhost!r}")
