"""Schedules."""

from typing import Any

import msgspec
from msgspec import UNSET, Raw, UnsetType

from redmq_client.protocol.envelope import Kind, Send
from redmq_client.protocol.errors import NotFound
from redmq_client.protocol.names import split_address
from redmq_server.model.records import ScheduleRecord
from redmq_server.model.schedules import ScheduleInfo
from redmq_server.protocols.http.api.payloads import as_json
from redmq_server.protocols.http.api_request import ApiRequest, etag
from redmq_server.protocols.http.http import Response, json_response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import Table, checked_table
from redmq_server.protocols.rabbitmq.schedules import schedule_fields

route = Routes()

ONE = "schedules/{vhost}/{name}"


class Schedule(msgspec.Struct, forbid_unknown_fields=True):
    address: str
    body: object
    headers: Table = None
    cron: str | None = None
    every: float | None = None
    timezone: str = "UTC"

    def send(self) -> Send:
        return Send(*split_address(self.address), *_encode_body(self.body), None, Raw(_encode_headers(self.headers)))


class ScheduleEdit(msgspec.Struct, forbid_unknown_fields=True):
    address: str | None = None
    body: object = UNSET
    headers: dict[str, Any] | UnsetType | None = UNSET
    cron: str | None = None
    every: float | None = None
    timezone: str | None = None

    def changes(self) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if self.address is not None:
            changes["exchange"], changes["key"] = split_address(self.address)
        if self.body is not UNSET:
            changes["body"], changes["kind"] = _encode_body(self.body)
        if self.headers is not UNSET:
            changes["headers"] = _encode_headers(self.headers)
        if self.cron is not None or self.every is not None:
            changes |= {"cron": self.cron, "every": self.every}
        if self.timezone is not None:
            changes["timezone"] = self.timezone
        return changes


def _encode_body(body: object) -> tuple[bytes, Kind]:
    return (body.encode(), "text") if isinstance(body, str) else (msgspec.json.encode(body), "json")


def _encode_headers(headers: Table) -> bytes:
    return msgspec.msgpack.encode(checked_table(headers)) if headers else b""


def _row(record: ScheduleRecord, info: ScheduleInfo) -> Row:
    return msgspec.structs.asdict(info) | {"etag": etag(record)}


def _missing(vhost: str, name: str) -> NotFound:
    return NotFound(f"no schedule {name!r} in virtual host {vhost!r}")


@route("GET", "schedules", "schedules/{vhost}")
async def list_schedules(call: ApiRequest, vhost: str | None = None) -> Response:
    found = [await call.broker.schedules(call.user.name, each.vhost).find() for each in call.catalogs(vhost)]
    return await list_rows(call.query, [_row(*each) for some in found for each in some.items()], "name", "address")


@route("GET", ONE)
async def get_schedule(call: ApiRequest, vhost: str, name: str) -> Row:
    """The message is shown only to those who may change it: the `monitoring` tag reads no bodies."""
    schedules = call.broker.schedules(call.user.name, call.admin.catalog(vhost).vhost)
    for record, info in (await schedules.find(name)).items():
        fields = schedule_fields(record)
        message = {key: as_json(fields[key]) for key in ("payload", "payload_encoding", "kind", "headers")}
        return _row(record, info) | (message if schedules.may_change(record) else {})
    raise _missing(vhost, name)


@route("PUT", ONE, conditional=True)
async def put_schedule(call: ApiRequest, vhost: str, name: str) -> Response:
    found, asked = call.admin.catalog(vhost).vhost, await call.body(Schedule)
    existed, check = name in found.schedules, call.precondition(f"the schedule {name!r}")
    schedules = call.broker.schedules(call.user.name, found)
    info = await schedules.put(name, asked.send(), asked.cron, asked.every, asked.timezone, check)
    return json_response(info, 200 if existed else 201)


@route("PATCH", ONE, conditional=True)
async def edit_schedule(call: ApiRequest, vhost: str, name: str) -> ScheduleInfo:
    found, edit = call.admin.catalog(vhost).vhost, await call.body(ScheduleEdit)
    check = call.precondition(f"the schedule {name!r}")
    return await call.broker.schedules(call.user.name, found).edit(name, edit.changes(), check)


@route("DELETE", ONE, conditional=True)
async def delete_schedule(call: ApiRequest, vhost: str, name: str) -> None:
    schedules = call.broker.schedules(call.user.name, call.admin.catalog(vhost).vhost)
    if not await schedules.remove(name, call.precondition(f"the schedule {name!r}")):
        raise _missing(vhost, name)
