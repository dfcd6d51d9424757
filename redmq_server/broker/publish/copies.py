"""The copies that handlers changed: holding them to the limits, and making what is stored of them."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from redmq_client.protocol.envelope import NO_HEADERS, Content, decode_body, decode_headers
from redmq_client.protocol.errors import RedMQError
from redmq_server.broker.publish.batch import Batch
from redmq_server.model.amqp.fields import join_table, split_table
from redmq_server.model.amqp.properties import join_properties, split_properties
from redmq_server.model.checks import check_headers
from redmq_server.model.sending import Changed, Copy, CopyTooLarge

_CONTENT_TYPES = {"json": "application/json", "text": "text/plain", "bytes": "application/octet-stream"}
_pack = msgspec.msgpack.Encoder().encode


def take_copies(batch: Batch) -> bool:
    """Move changed copies from `found` to `changed`, leaving the route or a refusal. Says whether there were any."""
    found, changed, limits = batch.found, batch.changed, batch.vhost.router.limits
    if Changed not in set(map(type, found)):
        return False
    most, growth = limits.max_body_bytes, 0
    for at, (each, send) in enumerate(zip(found, batch.sends, strict=True)):
        if type(each) is not Changed:
            continue
        try:
            for copy in each.copies:
                if (size := len(copy.body)) > most:
                    raise RedMQError(f"the body has {size} bytes; the limit is {most}")
                if copy.headers is not send.headers:
                    size += len(check_headers(copy.headers, limits))
                if size > len(send.body):
                    growth += size - len(send.body)
        except RedMQError as error:
            found[at] = CopyTooLarge(f"in a copy that a handler changed, {error}")
        else:
            found[at], changed[at] = each.route, each
    batch.growth += growth
    return True


def changed_content(content: Content, copy: Copy) -> Content:
    """An AMQP sender's properties hold the headers too, so what a handler took out must leave them as well."""
    properties = content.properties
    if properties and (copy.kind != content.kind or copy.headers is not content.headers):
        properties = _changed_properties(content, properties, copy)
    # Only that very object is left out of the encoding, where any other empty one would leave a key with no value.
    return replace(content, body=copy.body, kind=copy.kind, headers=copy.headers or NO_HEADERS, properties=properties)


def _changed_properties(content: Content, sent: bytes, copy: Copy) -> bytes:
    properties = split_properties(sent)
    # A handler that encodes JSON or text for itself has not changed the type.
    encoded_again = copy.kind == "bytes" and not isinstance(decode_body(copy.body, content.kind), bytes)
    if copy.kind != content.kind and not encoded_again and copy.body is not content.body:
        properties["content_type"] = _CONTENT_TYPES[copy.kind]
        properties["content_encoding"] = None
    if copy.headers != content.headers:
        properties["headers"] = _changed_table(properties.get("headers", b""), content.headers, copy.headers) or None
    return join_properties(properties)


def _changed_table(table: bytes, old_headers: Raw, new_headers: Raw) -> bytes:
    """A header with the same value keeps its bytes and its place, since decoding forgets how wide a number was."""
    old, new = decode_headers(old_headers), decode_headers(new_headers)
    fields: list[tuple[bytes | str, object]] = []
    for raw_name, encoded in split_table(table):
        if (name := raw_name.decode(errors="replace")) in new:
            same = name in old and _pack(new[name]) == _pack(old[name])
            fields.append((raw_name, encoded if same else new[name]))
    return join_table(fields + [(name, value) for name, value in new.items() if name not in old])
