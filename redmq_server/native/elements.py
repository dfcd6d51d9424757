"""Stored elements on their way to a native client."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from redmq_client.envelope import Element
from redmq_client.message import Snapshot
from redmq_server.store.elements import decode_element


class _Keys(Struct, gc=False):
    bcc: tuple[str, ...] = ()


class _Outline(Struct, array_like=True, gc=False):
    """An `Element` less most of its content. Decoding one steps over the body, so it costs the same at any size."""

    version: int
    id: bytes
    stored: int
    expires: int
    failures: int
    redelivered: bool
    priority: int
    size: int
    content: _Keys


_decode_outlines = msgspec.msgpack.Decoder(list[_Outline]).decode


def join_elements(elements: Sequence[bytes]) -> bytes:
    """One MessagePack array of the elements as they are stored, unless some have blind copies to hide."""
    joined = b"".join([b"\xdd", len(elements).to_bytes(4), *elements])
    try:
        if not [each for each in _decode_outlines(joined) if each.content.bcc]:
            return joined
        decoded = list(map(decode_element, elements))
    except (ValueError, RecursionError):
        # Something else has written to Redis. The client reports that it cannot read this.
        return b""
    for element in decoded:
        element.content.bcc = ()
    return msgspec.msgpack.encode(decoded)


def describe(element: Element) -> list[object]:
    """A message for a plain client. An array reads the same in RESP 2 and 3, which a map does not."""
    view = Snapshot(element)
    headers = msgspec.json.encode(_for_json(view.headers))
    kind = element.content.kind
    return [
        view.address,
        view.raw,
        view.id,
        view.attempt,
        headers,
        kind,
        view.sender,
        view.reply_to,
        view.correlation_id,
    ]


def _for_json(value: object) -> object:
    """Headers may hold a few things that JSON cannot, such as a map whose keys are not text."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else repr(key): _for_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_for_json(each) for each in value]
    return bytes(value.data) if isinstance(value, msgspec.msgpack.Ext) else value
