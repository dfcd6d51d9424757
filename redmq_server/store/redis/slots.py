"""Hash tags and slots, as Redis Cluster computes them."""

from binascii import crc_hqx

SLOTS = 16384


def hash_tag(key: bytes) -> bytes:
    tag, brace, _ = key.partition(b"{")[2].partition(b"}")
    return tag if tag and brace else key


def key_slot(key: bytes) -> int:
    return crc_hqx(hash_tag(key), 0) % SLOTS


def absent_key(beside: bytes) -> bytes:
    """A key in the same slot that never exists."""
    return b"redmq:absent:{%b}" % hash_tag(beside)
