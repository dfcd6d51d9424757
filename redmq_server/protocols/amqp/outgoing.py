"""The properties that a stored message is delivered with."""

from typing import Any

from redmq_client.protocol.envelope import Element, decode_headers
from redmq_server.model.amqp.fields import encode_table, split_table
from redmq_server.model.amqp.properties import join_properties, split_properties
from redmq_server.protocols.amqp.deaths import add_deaths, milliseconds
from redmq_server.protocols.amqp.incoming import GROUP_HEADER

_CONTENT_TYPES = {"json": "application/json", "text": "text/plain"}


def delivery_properties(element: Element, counts_deliveries: bool, *, polled: bool = False) -> bytes:
    """An AMQP sender's own bytes, with only the headers added that RabbitMQ would add.

    RabbitMQ gives a count of 0 only to a message that is `polled`, by `basic.get`.
    """
    content = element.content
    sent = content.properties or _from_native(element)
    counted = counts_deliveries and (polled or element.failures)
    if not content.deaths and not counted:
        return sent
    properties = split_properties(sent)
    headers: dict[bytes, Any] = dict(split_table(properties.get("headers", b"")))
    if content.deaths:
        properties.pop("expiration", None)
        add_deaths(headers, content)
    if counted:
        headers[b"x-delivery-count"] = element.failures
    return join_properties(properties | {"headers": encode_table(headers)})


def _from_native(element: Element) -> bytes:
    content = element.content
    headers = decode_headers(content.headers)
    if content.group is not None:
        headers[GROUP_HEADER] = content.group
    return join_properties(
        {
            "content_type": _CONTENT_TYPES.get(content.kind),
            "content_encoding": "utf-8" if content.kind == "text" else None,
            "headers": encode_table(headers) or None,
            "delivery_mode": 2,
            "priority": element.priority or None,
            "correlation_id": content.correlation_id,
            "reply_to": content.reply_to,
            "expiration": None if content.ttl is None else milliseconds(content.ttl),
            "message_id": element.id.hex(),
            "timestamp": element.stored // 1000,
            "app_id": content.sender,
        }
    )
