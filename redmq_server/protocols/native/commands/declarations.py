"""Making and removing channels, exchanges and bindings."""

from collections.abc import Sequence

from redmq_client.protocol.errors import Conflict
from redmq_server.model.arguments import is_stream
from redmq_server.model.records import BindingRecord, ExchangeRecord
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.resp import OK, Status


class declare:
    """DECLARE channel [OPTIONS json] [MODE create|existing|private]"""

    async def run(self, connection: ClientState, channel: str, *rest: str) -> Status:
        given, session = words.options(rest, "options", "mode"), connection.session
        mode = words.choice(given.get("mode", "create"), "mode", "create", "existing", "private")
        options = words.json_object(given.get("options", "{}"), "options", connection.broker.limits.max_header_bytes)
        if mode != "existing":
            await session.declare_channel(channel, options, private=mode == "private")
        elif options == {"stream": True}:
            # There is nothing to store, so it takes no right to configure.
            await session.declare_channel(channel, passive=True)
            if not is_stream(session.vhost.channel(channel)):
                raise Conflict(f"{channel!r} is a channel, not a stream")
        elif options:
            await session.change_options(channel, options, ())
        else:
            await session.declare_channel(channel, passive=True)
        return OK


class purge:
    """PURGE channel"""

    async def run(self, connection: ClientState, channel: str) -> int:
        return await connection.session.purge(channel)


class delete:
    """DELETE channel"""

    async def run(self, connection: ClientState, channel: str) -> int:
        return await connection.session.delete_channel(channel)


class exchange:
    """EXCHANGE name handler [ALTERNATE exchange] [ARGUMENTS json]"""

    async def run(self, connection: ClientState, name: str, handler: str, *rest: str) -> Status:
        given = words.options(rest, "alternate", "arguments")
        arguments = words.arguments(given, connection.broker.limits) if "arguments" in given else None
        record = ExchangeRecord(connection.vhost, name, handler, given.get("alternate"))
        await connection.session.declare_exchange(record, arguments)
        return OK


class delexchange:
    """DELEXCHANGE name"""

    async def run(self, connection: ClientState, name: str) -> Status:
        await connection.session.delete_exchange(name)
        return OK


class bind:
    """BIND destination address [KEY key] [ARGUMENTS json] [TO channel|exchange|broadcast]"""

    async def run(self, connection: ClientState, destination: str, address: str, *rest: str) -> Status:
        await connection.session.bind(_binding(connection, destination, address, rest), create=True)
        return OK


class unbind:
    """UNBIND destination address [KEY key] [ARGUMENTS json] [TO channel|exchange|broadcast]"""

    async def run(self, connection: ClientState, destination: str, address: str, *rest: str) -> bool:
        return await connection.session.unbind(_binding(connection, destination, address, rest))


def _binding(connection: ClientState, destination: str, address: str, rest: Sequence[str]) -> BindingRecord:
    given = words.options(rest, "key", "arguments", "to")
    kind = words.choice(given.get("to", "channel"), "destination", "channel", "exchange", "broadcast")
    source, key = words.address(address, given.get("key"))
    arguments = words.arguments(given, connection.broker.limits)
    return BindingRecord(connection.vhost, source, key, kind, destination, arguments)


COMMANDS = (declare, purge, delete, exchange, delexchange, bind, unbind)
