"""Looking at a virtual host, and replaying. Listings are JSON."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable, Sequence

import msgspec

from redmq_client.protocol.wire import PeekDetails
from redmq_server.broker import Catalog, ChannelStatus
from redmq_server.model.elements import decode_element
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.messages import read_send
from redmq_server.protocols.native.elements import describe

_ROWS_PER_TURN = 2000
_FURTHER_FIGURES = ("archived", "archived_bytes", "paused", "groups", "blocked", "first_offset", "next_offset")

to_json = msgspec.json.Encoder(enc_hook=repr).encode


async def fresh_catalog(connection: ClientState) -> Catalog:
    """Up to date, and with this connection's own settlements counted."""
    session = connection.session
    await session.flush_settles()
    await session.catalog.refresh()
    return session.catalog


async def _listing(rows: Iterable[object]) -> str:
    """A JSON array, built in steps so that a long one holds up nobody."""
    remaining, parts = iter(rows), []
    while part := list(itertools.islice(remaining, _ROWS_PER_TURN)):
        parts.append(to_json(part)[1:-1].decode())
        await asyncio.sleep(0)
    return f"[{','.join(parts)}]"


class channels:
    """CHANNELS"""

    async def run(self, connection: ClientState) -> str:
        catalog = await fresh_catalog(connection)
        return await _listing(map(self._row, await catalog.status(catalog.channels())))

    def _row(self, status: ChannelStatus) -> dict[str, object]:
        return {
            "name": status.record.name,
            "ready": status.stats.ready,
            "in_flight": status.stats.in_flight,
            "delayed": status.stats.delayed,
            "readers": status.stats.consumers,
            "age": status.stats.age,
            "bytes": status.stats.bytes,
            "received": status.stats.received,
            "acked": status.stats.acked,
            "dead_lettered": status.stats.dead_lettered,
            "dropped": status.stats.dropped,
            "private": status.record.owner is not None,
            "policy": status.policy,
            "options": status.options,
            "kind": "stream" if status.options.stream else "channel",
            **{name: getattr(status.stats, name) for name in _FURTHER_FIGURES},
        }


class exchanges:
    """EXCHANGES"""

    async def run(self, connection: ClientState) -> str:
        catalog = await fresh_catalog(connection)
        return await _listing(
            {
                "name": each.name,
                "handler": each.handler,
                "alternate": each.alternate,
                "arguments": each.declared.arguments if each.declared else {},
                "built_in": each.name in catalog.vhost.built_in and each.name not in catalog.vhost.exchanges,
            }
            for each in catalog.exchanges()
        )


class bindings:
    """BINDINGS"""

    async def run(self, connection: ClientState) -> str:
        fields = "exchange", "key", "kind", "destination", "arguments"
        catalog = await fresh_catalog(connection)
        return await _listing({field: getattr(each, field) for field in fields} for each in catalog.bindings())


class handlers:
    """HANDLERS [ALL]"""

    needs = "login"

    async def run(self, connection: ClientState, mode: str | None = None) -> str:
        """This broker's own, or every broker's, with errors hidden from all but administrators."""
        everywhere = mode is not None and words.choice(mode, "last word", "all")
        reports = [each for each in await connection.admin.reports() if everywhere or each.id == connection.broker.node]
        return await _listing(
            handler | {"node": each.id, "host": each.host, "pid": each.pid}
            for each in reports
            for handler in each.handlers
        )


class reload:
    """RELOAD"""

    needs = "login"

    async def run(self, connection: ClientState) -> str:
        return to_json(await connection.broker.reloader.everywhere(connection.admin)).decode()


async def peek_page(
    connection: ClientState, channel: str, start: str, count: str, state: str
) -> tuple[list[bytes], list[PeekDetails] | None]:
    """Elements, and unless they are simply ready, what more there is to say of each."""
    session = connection.session
    await session.flush_settles()
    page = words.number(start, "start", int, 2**52), words.number(count, "count", int, 2**31)
    match words.choice(state, "state", "ready", "in_flight", "delayed"):
        case "in_flight":
            held = await session.jobs.in_flight(channel, *page)
            details = [PeekDetails(m.connection, m.address, m.user, m.age, m.started, m.deadline) for m in held]
            return [each.element for each in held], details
        case "delayed":
            delayed = await session.jobs.delayed(channel, *page)
            return [each.element for each in delayed], [PeekDetails(due=each.due) for each in delayed]
    return await session.peek(channel, *page), None


class peek:
    """PEEK channel [start] [count] [ready|in_flight|delayed]"""

    async def run(
        self, connection: ClientState, channel: str, start: str = "0", count: str = "10", state: str = "ready"
    ) -> Sequence[object]:
        elements, details = await peek_page(connection, channel, start, count, state)
        messages = [describe(decode_element(element)) for element in elements]
        if details is None:
            return messages
        return [[to_json(each), *message] for each, message in zip(details, messages, strict=True)]


async def run_with_progress(connection: ClientState, progress: AsyncIterator[object]) -> str:
    """The last report as JSON. A multiplexed client is told each."""
    last = None
    async with contextlib.aclosing(progress) as steps:  # type: ignore[type-var]
        async for last in steps:
            if connection.multiplexer:
                connection.multiplexer.progress(last)
    return to_json(last).decode()


class replay:
    """REPLAY channel [id ...]"""

    async def run(self, connection: ClientState, channel: str, *ids: str) -> str:
        return await run_with_progress(connection, connection.session.replay(channel, ids or None))


class explain:
    """EXPLAIN address [body] [option value ...]"""

    binary = True

    async def run(self, connection: ClientState, address: bytes, body: bytes = b"", *rest: bytes) -> str:
        return to_json(await connection.session.explain(read_send(connection, address, body, rest))).decode()


COMMANDS = (channels, exchanges, bindings, handlers, reload, peek, replay, explain)
