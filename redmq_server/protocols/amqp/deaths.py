"""A dead letter's history, in the headers that RabbitMQ 3.13 writes."""

from datetime import UTC, datetime
from typing import Any

from redmq_client.protocol.envelope import Content, Death
from redmq_server.model.amqp.fields import encode_value, split_array, split_table

_REASONS = {"attempts": "delivery_limit", "overflow": "maxlen"}
_SUMMARY = (b"reason", b"queue", b"exchange")

# One entry of `x-death`. What a client sent stays encoded, apart from its count.
Entry = dict[bytes, Any]


def add_deaths(headers: dict[bytes, Any], content: Content) -> None:
    """A client that republishes a dead letter sends its history back, and the counts go on from there."""
    entries = [*map(_entry, content.deaths), *_sent_entries(headers.get(b"x-death", b""))]
    by_place: dict[tuple[bytes, bytes], Entry] = {}
    for entry in entries:
        place = (encode_value(entry.get(b"queue")), encode_value(entry.get(b"reason")))
        if by_place.setdefault(place, entry) is not entry:
            by_place[place][b"count"] += entry[b"count"]
    headers[b"x-death"] = list(by_place.values())
    first, last = _entry(content.first_death or content.deaths[-1]), _entry(content.deaths[0])
    if (exchange := content.deaths[0].last_exchange) is not None:
        last[b"exchange"] = exchange
    for name in _SUMMARY:
        headers.setdefault(b"x-first-death-" + name, first[name])
        headers[b"x-last-death-" + name] = last[name]
    if not content.cc:
        headers.pop(b"CC", None)


def milliseconds(seconds: float) -> str:
    return str(round(seconds * 1000))


def _sent_entries(header: bytes) -> list[Entry]:
    """Old versions of RabbitMQ wrote an entry for each death, with no count. Clients write one in any width."""
    entries = []
    for table in split_array(header[5:]) if header.startswith(b"A") else ():
        if table.startswith(b"F"):
            entry: Entry = dict(split_table(table[5:]))
            count = entry.get(b"count")
            entry[b"count"] = int.from_bytes(count[1:]) if count and count[0] in b"bBsuIilL" else 1
            entries.append(entry)
    return entries


def _entry(death: Death) -> Entry:
    entry = {
        b"count": death.count,
        b"reason": _REASONS.get(death.reason, death.reason),
        b"queue": death.channel,
        b"time": datetime.fromtimestamp(death.time, UTC),
        b"exchange": death.exchange,
        b"routing-keys": death.keys,
        b"original-expiration": None if death.ttl is None else milliseconds(death.ttl),
        b"error": death.error,
    }
    return {name: value for name, value in entry.items() if value is not None}
