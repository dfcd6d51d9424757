"""A segment's name and bytes. The file is one Zstandard frame, with a checksum, of a MessagePack `[name, items]`."""

import hashlib
import re

import msgspec

from redmq_server.store.archive.errors import BadSegment

NAME = re.compile(r"[0-9a-f]{24}/[0-9a-f]+-\d+\.seg")
# The fastest of the ordinary levels. It passes over what will not compress at about the speed of a copy.
LEVEL = 1

_decode = msgspec.msgpack.Decoder(tuple[str, list[bytes]]).decode


def folder_of(tag: bytes) -> str:
    """Where a queue's segments are. Its name may be too long for a file's, and may hold anything."""
    return hashlib.sha256(tag).hexdigest()[:24]


def name_of(tag: bytes, node: str, number: int) -> str:
    return f"{folder_of(tag)}/{node}-{number}.seg"


def writer_of(name: str) -> str:
    return name.partition("/")[2].partition("-")[0]


def number_of(name: str) -> int:
    return int(name.rpartition("-")[2].removesuffix(".seg"))


def seal(name: str, items: list[bytes]) -> bytes:
    import zstandard

    return zstandard.ZstdCompressor(LEVEL, write_checksum=True).compress(msgspec.msgpack.encode((name, items)))


def unseal(name: str, data: bytes) -> list[bytes]:
    import zstandard

    # As a stream, since a damaged header could state any size.
    frame = zstandard.ZstdDecompressor().decompressobj(write_size=2**20)
    try:
        own_name, items = _decode(frame.decompress(data))
    except (zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadSegment(f"segment {name} is damaged ({error})") from None
    if not frame.eof:
        raise BadSegment(f"segment {name} is damaged (it is cut short)")
    if own_name != name:
        raise BadSegment(f"segment {name} is damaged (it holds {own_name!r})")
    return items
