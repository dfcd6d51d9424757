"""What a publish's properties mean to the broker."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from redmq_client.protocol.envelope import NO_HEADERS, Kind
from redmq_client.protocol.errors import Invalid, TooLarge
from redmq_client.protocol.names import check_name
from redmq_server.model.amqp.fields import decode_table, join_table, split_table
from redmq_server.model.amqp.properties import join_properties, split_properties
from redmq_server.model.limits import Limits
from redmq_server.model.options import MAX_SECONDS
from redmq_server.model.sending import AmqpExtras

REPLY_TO = "amq.rabbitmq.reply-to"
GROUP_HEADER = "x-group"


class SendFields(NamedTuple):
    """The last fields of a `Send`."""

    kind: Kind
    headers: Raw
    extras: AmqpExtras


def read_properties(
    data: bytes, mandatory: bool, user: str | None, reply_queue: str | None, limits: Limits
) -> SendFields:
    """`user` is the only `user_id` allowed, or None for an impersonator.

    `reply_queue` is where direct replies to this channel go, if it is consuming them.
    """
    if len(data) > limits.max_header_bytes:
        raise TooLarge(f"the properties have {len(data)} bytes; the limit is {limits.max_header_bytes}")
    properties = split_properties(data)
    if user is not None and (claimed := properties.get("user_id")) not in (None, user.encode()):
        raise Invalid(f"user_id property set to '{_text(claimed)}' but authenticated user was '{user}'")
    if properties.get("reply_to") == REPLY_TO.encode():
        if reply_queue is None:
            raise Invalid(f"fast reply consumer does not exist: consume from '{REPLY_TO}' on this channel first")
        properties["reply_to"] = reply_queue.encode()
        data = join_properties(properties)
    headers = decode_table(properties["headers"], limits.max_header_depth) if "headers" in properties else {}
    cc, bcc = _keys(headers, "CC"), _keys(headers, "BCC")
    if "BCC" in headers:
        del headers["BCC"]
        properties["headers"] = join_table(field for field in split_table(properties["headers"]) if field[0] != b"BCC")
        data = join_properties(properties)
    extras = AmqpExtras(
        mandatory=mandatory,
        ttl=_ttl(properties["expiration"]) if "expiration" in properties else None,
        priority=properties.get("priority") or None,
        reply_to=_text(properties.get("reply_to")),
        correlation_id=_text(properties.get("correlation_id")),
        group=_group(headers[GROUP_HEADER]) if GROUP_HEADER in headers else None,
        properties=data,
        cc=cc,
        bcc=bcc,
    )
    return SendFields(_kind(properties), Raw(msgspec.msgpack.encode(headers)) if headers else NO_HEADERS, extras)


def _text(value: bytes | None) -> str | None:
    """Some clients put raw bytes in these. Replacing what is not UTF-8 could make the text too long to be a name."""
    return None if value is None else value.decode(errors="ignore")


def _keys(headers: dict[str, Any], name: str) -> tuple[str, ...]:
    if name not in headers:
        return ()
    if not isinstance(headers[name], list):
        raise Invalid(f"the header {name} must be an array of routing keys")
    return tuple(key for key in headers[name] if isinstance(key, str))


def _group(value: Any) -> str | None:
    """A customer's number is as good a group as its name."""
    if value is None:
        return None
    return check_name(str(value) if type(value) is int else value, f"header {GROUP_HEADER}")


def _ttl(expiration: bytes) -> float:
    if not expiration.removeprefix(b"+").isdigit() or int(expiration) > MAX_SECONDS * 1000:
        raise Invalid(f"invalid expiration {_text(expiration)!r}: expected milliseconds from 0 to {MAX_SECONDS * 1000}")
    return int(expiration) / 1000


def _kind(properties: dict[str, Any]) -> Kind:
    """How native readers and handlers see the body. One that is compressed, or in another charset, stays bytes."""
    media, _, parameters = properties.get("content_type", b"").lower().partition(b";")
    charset = parameters.partition(b"charset=")[2].partition(b";")[0].strip(b' "')
    if {charset, properties.get("content_encoding", b"").lower()} <= {b"", b"utf-8", b"utf8", b"us-ascii", b"identity"}:
        if media.strip().endswith((b"/json", b"+json")):
            return "json"
        if media.startswith(b"text/"):
            return "text"
    return "bytes"
