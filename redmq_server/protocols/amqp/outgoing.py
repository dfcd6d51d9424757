"""The properties that a stored message is delivered with."""

from datetime import UTC, datetime
from typing import Any

from redmq_client.protocol.envelope import Content, Death, Element, decode_headers
from redmq_server.protocols.amqp.codec.fields import Encoded, encode_table, split_array, split_table
from redmq_server.protocols.amqp.codec.properties import join_properties, split_properties

_CONTENT_TYPES = {"json": "application/json", "text": "text/plain"}
_REASONS = {"attempts": "delivery_limit", "overflow": "maxlen"}


def delivery_properties(element: Element, counts_deliveries: bool) -> bytes:
    """An AMQP sender's own bytes, with only the headers added that RabbitMQ would add."""
    content = element.content
    sent = content.properties or _from_native(element)
    counted = counts_deliveries and element.failures
    if not content.deaths and not counted:
        return sent
    properties = split_properties(sent)
    headers: dict[bytes, Any] = dict(split_table(properties.get("headers", b"")))
    if content.deaths:
        properties.pop("expiration", None)
        _add_deaths(headers, content)
    if counted:
        headers[b"x-delivery-count"] = element.failures
    return join_properties(properties | {"headers": encode_table(headers)})


def _from_native(element: Element) -> bytes:
    content = element.content
    return join_properties(
        {
            "content_type": _CONTENT_TYPES.get(content.kind),
            "content_encoding": "utf-8" if content.kind == "text" else None,
            "headers": encode_table(decode_headers(content.headers)) or None,
            "delivery_mode": 2,
            "priority": element.priority or None,
            "correlation_id": content.correlation_id,
            "reply_to": content.reply_to,
            "expiration": None if content.ttl is None else _milliseconds(content.ttl),
            "message_id": element.id.hex(),
            "timestamp": element.stored // 1000,
            "app_id": content.sender,
        }
    )


def _milliseconds(seconds: float) -> str:
    return str(round(seconds * 1000))


def _add_deaths(headers: dict[bytes, Any], content: Content) -> None:
    """A client that republishes a dead letter sends its history back, and the counts go on from there."""
    old = headers.get(b"x-death", b"")
    earlier = [entry for entry in split_array(old[5:]) if entry.startswith(b"F")] if old.startswith(b"A") else []
    by_place = {_place(entry): entry for entry in earlier}
    entries = []
    for death in content.deaths:
        entry = _entry(death)
        if before := by_place.pop((entry["queue"].encode(), entry["reason"].encode()), None):
            entry["count"] += _count(before)
        entries.append(entry)
    headers[b"x-death"] = [*entries, *by_place.values()]
    first = _entry(content.first_death or content.deaths[-1])
    for name in ("reason", "queue", "exchange"):
        headers.setdefault(f"x-first-death-{name}".encode(), first[name])
    if not content.cc:
        headers.pop(b"CC", None)


def _place(entry: Encoded) -> tuple[bytes, bytes]:
    fields: dict[bytes, bytes] = dict(split_table(entry[5:]))
    return fields.get(b"queue", b"")[5:], fields.get(b"reason", b"")[5:]


def _count(entry: Encoded) -> int:
    """Clients write the count back in whichever width of integer they like."""
    count = dict(split_table(entry[5:])).get(b"count")
    return int.from_bytes(count[1:]) if count and count[0] in b"bBsuIilL" else 1


def _entry(death: Death) -> dict[str, Any]:
    entry = {
        "count": death.count,
        "reason": _REASONS.get(death.reason, death.reason),
        "queue": death.channel,
        "time": datetime.fromtimestamp(death.time, UTC),
        "exchange": death.exchange,
        "routing-keys": death.keys,
        "original-expiration": None if death.ttl is None else _milliseconds(death.ttl),
        "error": death.error,
    }
    return {name: value for name, value in entry.items() if value is not None}
