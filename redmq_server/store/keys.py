"""The name of every Redis key and pubsub channel."""

import functools

from redmq_server.store.redis import Link

FORMAT = b"2"

# A user's name never gives these tags: it always has a colon, and `%` only before two hexadecimal digits.
_CONTROL = b"{%control}"
_BROADCASTS_TAG = b"{%live}"

TOPOLOGY = [b"redmq:%s:%s" % (part, _CONTROL) for part in (b"version", b"topology", b"log")]
VERSION = TOPOLOGY[0]
LEASES = [b"redmq:leases:" + _CONTROL, VERSION, b"redmq:format:" + _CONTROL]
HISTORY = [b"redmq:%s:%s" % (part, _CONTROL) for part in (b"history", b"history-size")]

_CHANNEL_PARTS = b"channel state readers ranked expiry arrived delayed dedupe outbox back".split()
# Where the list is that takes new messages while the middle of a channel is in the archive.
BACK = _CHANNEL_PARTS.index(b"back")
# A commit declares these only for a channel that may need them, so that a plain one does not pay for them.
_EXTRA_PARTS = b"groups working blocked blocked-order blocked-expiry delayed-ids segments archived".split()
_ESCAPES = {"%": "%25", "{": "%7B", "}": "%7D"}
_NAME_ESCAPES = str.maketrans(_ESCAPES)
_VHOST_ESCAPES = str.maketrans({**_ESCAPES, ":": "%3A"})


def tag(vhost: str, name: str) -> bytes:
    """The hash tag that all of a channel's keys share, which keeps them on one shard."""
    return f"{{{vhost.translate(_VHOST_ESCAPES)}:{name.translate(_NAME_ESCAPES)}}}".encode()


def channel_keys(channel_tag: bytes) -> list[bytes]:
    """In the order that lua/channel.lua expects."""
    return [part(channel_tag, name) for name in _CHANNEL_PARTS + _EXTRA_PARTS]


def part(channel_tag: bytes, name: bytes) -> bytes:
    return b"redmq:%s:%s" % (name, channel_tag)


class QueueKeys:
    """Where a queue's keys are. Two are equal only if they are the same object, which stands for one queue."""

    __slots__ = ("keys", "slot", "tag", "wide")

    def __init__(self, queue_tag: bytes, keys: list[bytes], slot: int) -> None:
        self.tag = queue_tag
        self.keys = keys
        self.slot = slot
        self.wide = True

    def narrow(self) -> None:
        """Leave out a channel's extra keys, until `widen`."""
        self.keys, self.wide = self.keys[: len(_CHANNEL_PARTS)], False

    def widen(self) -> None:
        if not self.wide:
            self.keys, self.wide = channel_keys(self.tag), True

    @classmethod
    def of_channel(cls, link: Link, vhost: str, name: str) -> "QueueKeys":
        channel_tag = tag(vhost, name)
        return cls(channel_tag, channel_keys(channel_tag), link.slot(channel_tag))

    @classmethod
    def of_broadcasts(cls, link: Link) -> "QueueKeys":
        return cls(_BROADCASTS_TAG, [b"redmq:state:" + _BROADCASTS_TAG], link.slot(_BROADCASTS_TAG))


@functools.lru_cache(maxsize=4096)
def held(channel_tag: bytes, reader: str, count: int) -> tuple[bytes, ...]:
    """The first `count` of a reader's held lists."""
    first = b"redmq:held:%s:%s" % (channel_tag, reader.encode())
    return (first, *(b"%s:%d" % (first, digit) for digit in range(1, count)))


def broadcast(database: int, vhost: str, name: str) -> str:
    return f"redmq:live:{_scope(database)}{tag(vhost, name).decode()}"


def inbox(database: int, node: str) -> str:
    """Where a broker hears from the others. With no node, where all of them do."""
    return f"redmq:inbox:{_scope(database)}{node}"


def _scope(database: int) -> str:
    # Pubsub ignores database numbers, so two brokers' groups on one Redis would hear each other.
    return f"{database}:" if database else ""
