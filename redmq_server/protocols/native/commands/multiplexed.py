"""The commands of the multiplexed mode, which `redmq_client.protocol.wire` describes."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Any, TypeVar

import msgspec

from redmq_client.protocol import wire
from redmq_client.protocol.errors import Invalid
from redmq_server.model.options import MAX_SECONDS
from redmq_server.protocols.native import resp
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.inspection import peek_page
from redmq_server.protocols.native.commands.streams import read_start
from redmq_server.protocols.native.dispatch import text
from redmq_server.protocols.native.elements import join_elements
from redmq_server.protocols.native.multiplexed_channel import MultiplexedChannelReader
from redmq_server.protocols.native.multiplexed_stream import MultiplexedStreamReader
from redmq_server.protocols.native.multiplexer import Multiplexer

T = TypeVar("T")

_decode_hello = msgspec.msgpack.Decoder(wire.Hello)
_decode_report = msgspec.msgpack.Decoder(wire.Report)


class mux:
    """MUX version greeting"""

    needs = "nothing"
    binary = True

    async def run(self, connection: ClientState, version: bytes, greeting: bytes) -> Any:
        if version != b"%d" % wire.VERSION:
            raise Invalid(f"this broker speaks version {wire.VERSION} of the multiplexed protocol")
        if connection.account or connection.multiplexer:
            raise Invalid("MUX must come before any login")
        hello = _decode(_decode_hello, greeting)
        multiplexer = connection.multiplex(hello.events)
        connection.properties.update(hello.properties)
        # In a storm of reconnects, a login may wait its turn.
        multiplexer.keep_beating()
        if hello.user is None:
            await connection.log_in_as_guest()
        else:
            await connection.log_in(hello.user, hello.password)
        if hello.enter:
            await connection.enter(hello.vhost, hello.client)
        else:
            connection.vhost = hello.vhost
        limits, origin = connection.broker.limits, connection.session.origin if hello.enter else b""
        multiplexer.push(wire.Welcome(origin, limits.max_body_bytes, limits.max_header_bytes))
        return resp.SILENT


class _Multiplexed:
    needs = "nothing"
    pure = binary = True


class muxping(_Multiplexed):
    """MUXPING"""

    def run(self, connection: ClientState) -> Any:
        _multiplexer(connection).ping()
        return resp.SILENT


class muxsend(_Multiplexed):
    """MUXSEND first answered batch"""

    def run(self, connection: ClientState, first: bytes, answered: bytes, batch: bytes) -> Any:
        _multiplexer(connection).send(_number(first), _number(answered), batch)
        return resp.SILENT


class muxcall(_Multiplexed):
    """MUXCALL call command [argument ...]"""

    def run(self, connection: ClientState, call: bytes, command: bytes, *arguments: bytes) -> Any:
        if command.upper() == b"MUXCALL":
            raise resp.ProtocolError("a call cannot hold another")
        _multiplexer(connection).call(_number(call), command, list(arguments))
        return resp.SILENT


class muxread(_Multiplexed):
    """MUXREAD reader channel"""

    def run(self, connection: ClientState, reader: bytes, channel: bytes) -> Any:
        _multiplexer(connection).read(_number(reader), partial(MultiplexedChannelReader, channel=text(channel)))
        return resp.SILENT


class muxstream(_Multiplexed):
    """MUXSTREAM reader stream start generation [cursor]"""

    def run(
        self,
        connection: ClientState,
        reader: bytes,
        stream: bytes,
        start: bytes,
        generation: bytes,
        cursor: bytes = b"",
    ) -> Any:
        make = partial(
            MultiplexedStreamReader,
            stream=text(stream),
            start=read_start(text(start)),
            generation=words.number(text(generation), "generation", int, 2**62),
            cursor=text(cursor) or None,
        )
        _multiplexer(connection).read(_number(reader), make)
        return resp.SILENT


class muxresume(_Multiplexed):
    """MUXRESUME reader channel ticket"""

    def run(self, connection: ClientState, reader: bytes, channel: bytes, ticket: bytes) -> Awaitable[int]:
        make = partial(MultiplexedChannelReader, channel=text(channel), ticket=text(ticket))
        return _multiplexer(connection).read(_number(reader), make).resumed()


class muxextend(_Multiplexed):
    """MUXEXTEND reader tag [seconds]"""

    def run(self, connection: ClientState, reader: bytes, tag: bytes, seconds: bytes | None = None) -> Awaitable[bool]:
        found = _multiplexer(connection).reader(_number(reader))
        if not isinstance(found, MultiplexedChannelReader):
            raise Invalid("a stream has no deadlines")
        extension = None if seconds is None else words.number(text(seconds), "extension", float, MAX_SECONDS)
        return found.extend(_number(tag), extension)


class muxreport(_Multiplexed):
    """MUXREPORT report"""

    def run(self, connection: ClientState, data: bytes) -> Any:
        _multiplexer(connection).report(_decode(_decode_report, data))
        return resp.SILENT


class muxget(_Multiplexed):
    """MUXGET reader"""

    def run(self, connection: ClientState, reader: bytes) -> Awaitable[bool]:
        return _multiplexer(connection).reader(_number(reader)).get()


class muxstop(_Multiplexed):
    """MUXSTOP reader"""

    def run(self, connection: ClientState, reader: bytes) -> Awaitable[None]:
        return _multiplexer(connection).reader(_number(reader)).stop()


class muxclose(_Multiplexed):
    """MUXCLOSE reader failed"""

    def run(self, connection: ClientState, reader: bytes, failed: bytes) -> Awaitable[None]:
        return _multiplexer(connection).reader(_number(reader)).close(failed == b"1")


class muxlisten(_Multiplexed):
    """MUXLISTEN listener address [KEY key] [ARGUMENTS json]"""

    def run(self, connection: ClientState, listener: bytes, address: bytes, *rest: bytes) -> Awaitable[None]:
        given = words.options(list(map(text, rest)), "key", "arguments")
        exchange, key = words.address(text(address), given.get("key"))
        arguments = words.arguments(given, connection.broker.limits)
        return _multiplexer(connection).listen(_number(listener), exchange, key, arguments)


class muxunlisten(_Multiplexed):
    """MUXUNLISTEN listener"""

    async def run(self, connection: ClientState, listener: bytes) -> None:
        if closing := _multiplexer(connection).unlisten(_number(listener)):
            await asyncio.shield(closing)


class muxpeek:
    """MUXPEEK channel start count [state]"""

    async def run(self, connection: ClientState, channel: str, start: str, count: str, state: str = "ready") -> object:
        elements, details = await peek_page(connection, channel, start, count, state)
        return join_elements(elements) if details is None else [join_elements(elements), wire.encode(details)]


def _multiplexer(connection: ClientState) -> Multiplexer:
    if connection.multiplexer is None:
        raise Invalid("this command needs a connection that began with MUX")
    return connection.multiplexer


def _number(word: bytes) -> int:
    if not word.isdigit() or len(word) > 18:
        raise resp.ProtocolError(f"{word[:20]!r} is not a number")
    return int(word)


def _decode(decoder: "msgspec.msgpack.Decoder[T]", data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise resp.ProtocolError(f"bad MessagePack: {error}") from None


COMMANDS = (
    mux,
    muxping,
    muxsend,
    muxcall,
    muxread,
    muxstream,
    muxresume,
    muxextend,
    muxreport,
    muxget,
    muxstop,
    muxclose,
    muxlisten,
    muxunlisten,
    muxpeek,
)
