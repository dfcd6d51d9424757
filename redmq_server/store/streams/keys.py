"""A stream's keys: those of any channel, and then its own."""

from redmq_server.store import keys
from redmq_server.store.keys import QueueKeys
from redmq_server.store.redis import Link

# In the order that lua/stream.lua expects.
_PARTS = (b"stream", b"blocks", b"cursors", b"segments")


def stream_keys(tag: bytes) -> list[bytes]:
    return keys.channel_keys(tag) + [b"redmq:%s:%s" % (part, tag) for part in _PARTS]


def of_stream(link: Link, vhost: str, name: str) -> QueueKeys:
    tag = keys.tag(vhost, name)
    return QueueKeys(tag, stream_keys(tag), link.slot(tag))
