"""Reading a stream's history, its cursors, and replaying it."""

from typing import Any

from redmq_client.protocol.errors import Invalid, NotFound
from redmq_server.broker import Polling, Start
from redmq_server.model.arguments import is_stream
from redmq_server.model.elements import decode_element
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.inspection import fresh_catalog, run_with_progress, to_json
from redmq_server.protocols.native.elements import describe

_MAX_READ = 1000


def read_start(text: str) -> Start:
    word: Any = text.lower()
    if word in ("first", "last", "next"):
        return word  # type: ignore[no-any-return]
    return words.number(text, "offset", int, 2**62) if text.lstrip("-").isdigit() else words.moment(text, "start")


class read:
    """READ stream first|last|next|offset|time [count]"""

    async def run(self, connection: ClientState, stream: str, start: str, count: str = "10") -> list[object]:
        wanted = words.number(count, "count", int, _MAX_READ)
        reader = await connection.session.read_stream(stream, Polling(), read_start(start), label="READ")
        try:
            elements = await reader.take(wanted) if wanted else []
        finally:
            reader.leave()
        return [reader.position, [describe(decode_element(element)) for element in elements], reader.record.generation]


class cursors:
    """CURSORS stream"""

    async def run(self, connection: ClientState, stream: str) -> str:
        catalog = await fresh_catalog(connection)
        if not (record := catalog.vhost.channels.get(stream)) or not catalog.sees(stream):
            raise NotFound(f"no stream {stream!r} in virtual host {connection.vhost!r}")
        if not is_stream(record):
            raise Invalid(f"{stream!r} is not a stream")
        return to_json(await catalog.cursors(record)).decode()


class delcursor:
    """DELCURSOR stream cursor"""

    async def run(self, connection: ClientState, stream: str, cursor: str) -> bool:
        return await connection.session.delete_cursor(stream, cursor)


class replaystream:
    """REPLAYSTREAM stream address [START first|last|next|offset|time] [AGAIN 0|1]"""

    async def run(self, connection: ClientState, stream: str, address: str, *rest: str) -> str:
        given = words.options(rest, "start", "again")
        start, again = read_start(given.get("start", "first")), words.flag(given, "again")
        return await run_with_progress(connection, connection.session.replay_stream(stream, address, start, again))


COMMANDS = (read, cursors, delcursor, replaystream)
