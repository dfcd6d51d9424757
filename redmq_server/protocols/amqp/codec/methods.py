"""The table of methods, and the one encoder and decoder that it drives."""

import struct
from typing import Any, NamedTuple

from redmq_server.model.amqp.fields import (
    LONG,
    decode_table,
    encode_table,
    long_string,
    malformed,
    short_string,
)

# Class id, method id and fields. A field is a short string unless it names a type; `_` is reserved, and ignored.
_CLOSE = "reply_code:short reply_text class_id:short method_id:short"
_TUNE = "channel_max:short frame_max:long heartbeat:short"
_EXCHANGE_BINDING = "_:short destination source routing_key no_wait:bit arguments:table"
_TABLE = {
    "connection.start": (
        10,
        10,
        "version_major:octet version_minor:octet server_properties:table mechanisms:longstr locales:longstr",
    ),
    "connection.start-ok": (10, 11, "client_properties:table mechanism response:longstr locale"),
    "connection.secure": (10, 20, "challenge:longstr"),
    "connection.secure-ok": (10, 21, "response:longstr"),
    "connection.tune": (10, 30, _TUNE),
    "connection.tune-ok": (10, 31, _TUNE),
    "connection.open": (10, 40, "virtual_host _ _:bit"),
    "connection.open-ok": (10, 41, "_"),
    "connection.close": (10, 50, _CLOSE),
    "connection.close-ok": (10, 51, ""),
    "connection.blocked": (10, 60, "reason"),
    "connection.unblocked": (10, 61, ""),
    "connection.update-secret": (10, 70, "new_secret:longstr reason"),
    "connection.update-secret-ok": (10, 71, ""),
    "channel.open": (20, 10, "_"),
    "channel.open-ok": (20, 11, "_:longstr"),
    "channel.flow": (20, 20, "active:bit"),
    "channel.flow-ok": (20, 21, "active:bit"),
    "channel.close": (20, 40, _CLOSE),
    "channel.close-ok": (20, 41, ""),
    "access.request": (30, 10, "_ _:bit _:bit _:bit _:bit _:bit"),
    "access.request-ok": (30, 11, "ticket:short"),
    "exchange.declare": (
        40,
        10,
        "_:short exchange type passive:bit durable:bit auto_delete:bit internal:bit no_wait:bit arguments:table",
    ),
    "exchange.declare-ok": (40, 11, ""),
    "exchange.delete": (40, 20, "_:short exchange if_unused:bit no_wait:bit"),
    "exchange.delete-ok": (40, 21, ""),
    "exchange.bind": (40, 30, _EXCHANGE_BINDING),
    "exchange.bind-ok": (40, 31, ""),
    "exchange.unbind": (40, 40, _EXCHANGE_BINDING),
    "exchange.unbind-ok": (40, 51, ""),
    "queue.declare": (
        50,
        10,
        "_:short queue passive:bit durable:bit exclusive:bit auto_delete:bit no_wait:bit arguments:table",
    ),
    "queue.declare-ok": (50, 11, "queue message_count:long consumer_count:long"),
    "queue.bind": (50, 20, "_:short queue exchange routing_key no_wait:bit arguments:table"),
    "queue.bind-ok": (50, 21, ""),
    "queue.purge": (50, 30, "_:short queue no_wait:bit"),
    "queue.purge-ok": (50, 31, "message_count:long"),
    "queue.delete": (50, 40, "_:short queue if_unused:bit if_empty:bit no_wait:bit"),
    "queue.delete-ok": (50, 41, "message_count:long"),
    "queue.unbind": (50, 50, "_:short queue exchange routing_key arguments:table"),
    "queue.unbind-ok": (50, 51, ""),
    "basic.qos": (60, 10, "prefetch_size:long prefetch_count:short shared:bit"),
    "basic.qos-ok": (60, 11, ""),
    "basic.consume": (
        60,
        20,
        "_:short queue consumer_tag no_local:bit no_ack:bit exclusive:bit no_wait:bit arguments:table",
    ),
    "basic.consume-ok": (60, 21, "consumer_tag"),
    "basic.cancel": (60, 30, "consumer_tag no_wait:bit"),
    "basic.cancel-ok": (60, 31, "consumer_tag"),
    "basic.publish": (60, 40, "_:short exchange routing_key mandatory:bit immediate:bit"),
    "basic.return": (60, 50, "reply_code:short reply_text exchange routing_key"),
    "basic.deliver": (60, 60, "consumer_tag delivery_tag:longlong redelivered:bit exchange routing_key"),
    "basic.get": (60, 70, "_:short queue no_ack:bit"),
    "basic.get-ok": (60, 71, "delivery_tag:longlong redelivered:bit exchange routing_key message_count:long"),
    "basic.get-empty": (60, 72, "_"),
    "basic.ack": (60, 80, "delivery_tag:longlong multiple:bit"),
    "basic.reject": (60, 90, "delivery_tag:longlong requeue:bit"),
    "basic.recover-async": (60, 100, "requeue:bit"),
    "basic.recover": (60, 110, "requeue:bit"),
    "basic.recover-ok": (60, 111, ""),
    "basic.nack": (60, 120, "delivery_tag:longlong multiple:bit requeue:bit"),
    "confirm.select": (85, 10, "no_wait:bit"),
    "confirm.select-ok": (85, 11, ""),
    "tx.select": (90, 10, ""),
    "tx.select-ok": (90, 11, ""),
    "tx.commit": (90, 20, ""),
    "tx.commit-ok": (90, 21, ""),
    "tx.rollback": (90, 30, ""),
    "tx.rollback-ok": (90, 31, ""),
}
_IDS = struct.Struct(">HH")
_WIDTHS = {"octet": 1, "short": 2, "long": 4, "longlong": 8}
_EMPTY: dict[str, Any] = {"bit": False, "shortstr": "", "longstr": b"", "table": {}} | dict.fromkeys(_WIDTHS, 0)


class Method(NamedTuple):
    name: str
    ids: tuple[int, int]
    # The ids as they start a payload.
    prefix: bytes
    fields: tuple[tuple[str, str], ...]


def _method(name: str, class_id: int, method_id: int, fields: str) -> Method:
    parts = (field.partition(":") for field in fields.split())
    typed = tuple((field, kind or "shortstr") for field, _, kind in parts)
    return Method(name, (class_id, method_id), _IDS.pack(class_id, method_id), typed)


METHODS = {name: _method(name, *row) for name, row in _TABLE.items()}
_BY_PREFIX = {method.prefix: method for method in METHODS.values()}


def method_ids(payload: bytes) -> tuple[int, int]:
    """The class and method id that a payload claims, for naming it in an error."""
    return _IDS.unpack_from(payload) if len(payload) >= _IDS.size else (0, 0)


def decode_method(payload: bytes, depth: int) -> tuple[str, dict[str, Any]]:
    """The name and fields in a method frame's payload. Its tables may have `depth` levels."""
    method = _BY_PREFIX.get(payload[:4])
    if method is None:
        raise malformed(f"method: none has the ids {method_ids(payload)}")
    values: dict[str, Any] = {}
    at, bit = 4, 0
    try:
        for field, kind in method.fields:
            if kind == "bit":
                # Neighbouring bits share an octet.
                at += not bit
                values[field] = bool(payload[at - 1] >> bit & 1)
                bit += 1
                continue
            bit = 0
            if kind == "shortstr":
                start, at = at + 1, at + 1 + payload[at]
                values[field] = payload[start:at].decode()
            elif width := _WIDTHS.get(kind):
                start, at = at, at + width
                values[field] = int.from_bytes(payload[start:at])
            else:
                start, at = at + 4, at + 4 + LONG.unpack_from(payload, at)[0]
                values[field] = decode_table(payload[start:at], depth) if kind == "table" else payload[start:at]
    except UnicodeDecodeError:
        raise malformed(f"{method.name}: its {field} is not UTF-8") from None
    except (IndexError, struct.error):
        at = -1
    if at != len(payload):
        raise malformed(f"{method.name}: its fields do not fill the frame")
    values.pop("_", None)
    return method.name, values


def encode_method(name: str, /, **values: Any) -> bytes:
    """A method frame's payload. A field that is left out is zero or empty."""
    method = METHODS[name]
    payload = bytearray(method.prefix)
    bit = 0
    for field, kind in method.fields:
        value = values.pop(field, _EMPTY[kind])
        if kind == "bit":
            if not bit:
                payload.append(0)
            payload[-1] |= bool(value) << bit
            bit += 1
            continue
        bit = 0
        if kind == "shortstr":
            payload += short_string(value)
        elif width := _WIDTHS.get(kind):
            payload += value.to_bytes(width)
        else:
            payload += long_string(encode_table(value) if kind == "table" else value)
    if values:
        raise TypeError(f"{name} has no field {', '.join(values)}")
    return bytes(payload)
