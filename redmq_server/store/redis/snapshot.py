"""A snapshot of a serving Redis, fetched as `redis-cli --rdb` does: as a replica that wants nothing after it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from redmq_server.clock import Clock
from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.url import Address, RedisUrl

CHUNK_BYTES = 2**20
# While it prepares the snapshot, Redis sends an empty line each second.
SILENCE_SECONDS = 60.0


def pack(*words: str) -> bytes:
    encoded = [word.encode() for word in words]
    return b"*%d\r\n" % len(encoded) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in encoded)


async def snapshot(url: RedisUrl, address: Address, clock: Clock) -> AsyncIterator[bytes]:
    """The RDB file, in pieces. Raises `LinkError`."""
    try:
        reader, writer = await clock.wait_for(_open(url, address), SILENCE_SECONDS)
        with contextlib.closing(writer):

            async def ask(*words: str) -> bytes:
                writer.write(pack(*words))
                while (line := await clock.wait_for(reader.readuntil(), SILENCE_SECONDS)) == b"\n":
                    pass
                if line.startswith(b"-"):
                    # A server that does not know AUTH quotes its arguments.
                    why = "" if words[0] == "AUTH" else f": {line[1:].decode(errors='replace').strip()}"
                    raise LinkError(f"it refused {words[0]}{why}")
                return line[1:].strip()

            if url.login.username or url.login.password:
                await ask("AUTH", url.login.username or "default", url.login.password or "")
            await ask("REPLCONF", "capa", "eof")
            await ask("REPLCONF", "rdb-only", "1")
            header = await ask("SYNC")
            # One that is sent as it is made has no length, and ends with a mark instead.
            mark = header.removeprefix(b"EOF:") if header.startswith(b"EOF:") else b""
            left, held = 0 if mark else int(header), b""
            while held != mark or left:
                data = await clock.wait_for(reader.read(min(CHUNK_BYTES, left or CHUNK_BYTES)), SILENCE_SECONDS)
                if not data:
                    raise LinkError("Redis closed the connection in the middle of its snapshot")
                if mark:
                    data, held = (held + data)[: -len(mark)], (held + data)[-len(mark) :]
                else:
                    left -= len(data)
                yield data
    except (OSError, EOFError) as error:
        raise LinkError(f"the snapshot was cut off ({str(error) or 'no answer'})") from None


async def _open(url: RedisUrl, address: Address) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    if not address.port:
        return await asyncio.open_unix_connection(address.host, limit=CHUNK_BYTES)
    return await asyncio.open_connection(
        address.host, address.port, ssl=url.tls.context if url.tls else None, limit=CHUNK_BYTES
    )
