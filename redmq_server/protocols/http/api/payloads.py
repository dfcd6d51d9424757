"""Messages in JSON. Their properties pass through the AMQP front end's mapping, so that both protocols agree."""

import base64
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from redmq_client.protocol.envelope import Element, Send, decode_headers
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name, join_address
from redmq_server.model.amqp.fields import decode_table, encode_table
from redmq_server.model.amqp.properties import join_properties, split_properties
from redmq_server.model.amqp.replies import AmqpError
from redmq_server.model.limits import Limits
from redmq_server.model.records import UNROUTABLE
from redmq_server.protocols.amqp.incoming import read_properties
from redmq_server.protocols.amqp.outgoing import delivery_properties
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.rabbitmq.entries import Table, checked_table, convert

Octet = Annotated[int, Meta(ge=0, le=255)]
Moment = Annotated[datetime, Meta(tz=True)]
Encoding = Literal["auto", "base64"]

# The broker has bounded the depth of a stored message's headers already.
ANY_DEPTH = 1000
DEATH_FIELDS = ("channel", "reason", "error", "traceback", "attempts", "count", "time")


class Properties(Struct):
    content_type: str | None = None
    content_encoding: str | None = None
    headers: Table = None
    delivery_mode: Octet | None = None
    priority: Octet | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    expiration: str | int | None = None
    message_id: str | None = None
    timestamp: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    type: str | None = None
    user_id: str | None = None
    app_id: str | None = None
    cluster_id: str | None = None

    def encode(self) -> bytes:
        fields = structs.asdict(self)
        fields["headers"] = encode_table(checked_table(self.headers)) or None
        fields["expiration"] = None if self.expiration is None else str(self.expiration)
        for name, value in fields.items():
            if isinstance(value, str):
                check_name(value, f"property {name}", may_be_empty=True)
        for name in self.headers or ():
            check_name(name, "header's name", may_be_empty=True)
        return join_properties(fields)


class Publication(Struct):
    routing_key: str
    payload: str = ""
    payload_encoding: Literal["string", "base64"] = "string"
    properties: Table = None
    # RedMQ's own. `at` is a date with its zone, or seconds since 1970.
    group: str | None = None
    dedupe: str | None = None
    delay: float | None = None
    at: float | Moment | None = None

    def unknown_properties(self) -> list[str]:
        """RabbitMQ leaves these out and says nothing. Naming them shows a misspelling, and breaks no script."""
        return [name for name in self.properties or () if name not in Properties.__struct_fields__]

    def send(self, exchange: str, user: str | None, limits: Limits) -> Send:
        """`user` is the only `user_id` allowed, if any is."""
        try:
            is_text = self.payload_encoding == "string"
            body = self.payload.encode() if is_text else base64.b64decode("".join(self.payload.split()), validate=True)
        except ValueError:
            raise Invalid("the payload is not base64") from None
        try:
            meaning = read_properties(convert(self.properties or {}, Properties).encode(), True, user, None, limits)
        except AmqpError as error:
            raise Invalid(str(error)) from None
        at = self.at.timestamp() if isinstance(self.at, datetime) else self.at
        group = meaning.extras.group if self.group is None else self.group
        extras = structs.replace(meaning.extras, group=group, dedupe=self.dedupe, delay=self.delay, at=at)
        return Send(exchange, self.routing_key, body, meaning.kind, None, meaning.headers, extras)


def _payload(body: bytes, encoding: Encoding, truncate: int | None) -> Row:
    shown = body[:truncate]
    if encoding == "auto":
        try:
            text: str | None = shown.decode()
        except UnicodeDecodeError as error:
            # Cutting text short may have split its last character.
            split = len(shown) < len(body) and error.end == len(shown) and error.start > len(shown) - 4
            text = shown[: error.start].decode() if split else None
        if text is not None:
            return {"payload": text, "payload_encoding": "string", "payload_bytes": len(body)}
    return {"payload": base64.b64encode(shown).decode(), "payload_encoding": "base64", "payload_bytes": len(body)}


def as_json(value: Any) -> Any:
    """JSON has only text for keys, and RabbitMQ shows a timestamp as seconds."""
    if isinstance(value, dict):
        return {str(name): as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return int(value.timestamp()) if isinstance(value, datetime) else value


def _properties(element: Element) -> Row:
    properties = split_properties(delivery_properties(element, False))
    if "headers" in properties:
        properties["headers"] = as_json(decode_table(properties["headers"], ANY_DEPTH))
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in properties.items()
    }


def gotten(element: Element, left: int, encoding: Encoding, truncate: int | None) -> Row:
    """As RabbitMQ's `get` shows a message."""
    content = element.content
    return {
        "exchange": content.exchange,
        "routing_key": content.key,
        "redelivered": element.redelivered,
        "message_count": left,
        "properties": _properties(element),
        **_payload(content.body, encoding, truncate),
    }


def browsed(element: Element, channel: str, encoding: Encoding, truncate: int | None) -> Row:
    """In RedMQ's own words, with why it died if it is a dead letter."""
    content = element.content
    return {
        "id": element.id.hex(),
        "address": join_address(content.exchange, content.key),
        "stored_at": element.stored,
        "attempt": element.failures + 1,
        "priority": element.priority,
        "user": content.user,
        "group": content.group,
        "expires_at": element.expires or None,
        "headers": as_json(decode_headers(content.headers)),
        "properties": {name: value for name, value in _properties(element).items() if name != "headers"},
        "deaths": [
            {
                "address": join_address(death.exchange, death.keys[0] if death.keys else ""),
                **{name: getattr(death, name) for name in DEATH_FIELDS},
            }
            for death in content.deaths
        ],
        "replayable": bool(content.deaths) or channel == UNROUTABLE,
        **_payload(content.body, encoding, truncate),
    }
