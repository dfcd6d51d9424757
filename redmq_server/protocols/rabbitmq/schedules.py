"""Schedules in a definitions file. RabbitMQ has none, and ignores their section."""

import base64
import contextlib
from typing import Literal

import msgspec
from msgspec import Raw

from redmq_client.protocol.envelope import Kind, decode_headers
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.model.records import ScheduleRecord
from redmq_server.protocols.rabbitmq.entries import Declarable, Table, storable
from redmq_server.protocols.rabbitmq.exporting import Fields


class ScheduleEntry(Declarable, kw_only=True):
    name: str
    user: str
    exchange: str = "channel"
    routing_key: str
    payload: str = ""
    payload_encoding: Literal["string", "base64"] = "string"
    kind: Kind = "text"
    arguments: Table = msgspec.field(default=None, name="headers")
    cron: str | None = None
    every: float | None = None
    timezone: str = "UTC"

    def record(self, vhost: str) -> ScheduleRecord:
        headers = self.table()
        return ScheduleRecord(
            vhost,
            check_name(self.name, "schedule"),
            check_name(self.user, "user"),
            check_name(self.exchange, "exchange", may_be_empty=True),
            check_name(self.routing_key, "routing key", may_be_empty=True),
            self._body(),
            self.kind,
            msgspec.msgpack.encode(headers) if headers else b"",
            storable(self.cron, "cron line"),
            self.every,
            storable(self.timezone, "time zone"),
        )

    def _body(self) -> bytes:
        if self.payload_encoding == "string":
            return storable(self.payload, "payload").encode()
        try:
            return base64.b64decode(self.payload, validate=True)
        except ValueError:
            raise Invalid("its payload is not base64") from None


def schedule_fields(record: ScheduleRecord) -> Fields:
    payload, encoding = base64.b64encode(record.body).decode(), "base64"
    if record.kind != "bytes":
        with contextlib.suppress(UnicodeDecodeError):
            payload, encoding = record.body.decode(), "string"
    return {
        "name": record.name,
        "vhost": record.vhost,
        "user": record.user,
        "exchange": record.exchange,
        "routing_key": record.key,
        "payload": payload,
        "payload_encoding": encoding,
        "kind": record.kind,
        "headers": decode_headers(Raw(record.headers)),
        **({"every": record.every} if record.cron is None else {"cron": record.cron}),
        "timezone": record.timezone,
    }
