"""Exchanges, bindings, channels and plugins."""

from collections.abc import Mapping
from typing import Any

from redmq_client import shared
from redmq_client.admin.base import Commands, Listing, named
from redmq_client.core.operation import Op, operation
from redmq_client.outgoing import Address, encode_body, exact_json
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_client.shared import Arguments


class TopologyCommands(Commands):
    @operation
    def declare_exchange(
        self, name: str, handler: str, alternate: str | None = None, arguments: Arguments = None
    ) -> Op[None]:
        """`alternate` names the exchange that gets what this one cannot route. `arguments` are for the handler.

        Declaring it again with `arguments` replaces the ones that it has.
        """
        encoded = None if arguments is None else exact_json(dict(arguments), "exchange's arguments")
        words = check_name(name, "exchange"), check_name(handler, "handler")
        yield from self._connection.calls.ask(b"EXCHANGE", *words, *named(alternate=alternate, arguments=encoded))

    @operation
    def delete_exchange(self, name: str) -> Op[None]:
        yield from self._connection.calls.ask(b"DELEXCHANGE", name, repeatable=False)

    @operation
    def bind(
        self,
        address: Address,
        arguments: Arguments = None,
        *,
        channel: str | None = None,
        exchange: str | None = None,
        broadcast: str | None = None,
    ) -> Op[None]:
        """Bind one destination to `address`. A channel is created if need be."""
        return shared.change_binding(self._connection, b"BIND", address, arguments, *_one(channel, exchange, broadcast))

    @operation
    def unbind(
        self,
        address: Address,
        arguments: Arguments = None,
        *,
        channel: str | None = None,
        exchange: str | None = None,
        broadcast: str | None = None,
    ) -> Op[None]:
        return shared.change_binding(
            self._connection, b"UNBIND", address, arguments, *_one(channel, exchange, broadcast)
        )

    @operation
    def purge(self, channel: str) -> Op[int]:
        """Drop a channel's waiting messages, and return how many."""
        return self._connection.calls.ask(b"PURGE", channel, repeatable=False)

    @operation
    def delete_channel(self, channel: str) -> Op[int]:
        """Delete a channel with its bindings, and return how many messages it held."""
        self._connection.restorer.items.pop(channel, None)
        count: int = yield from self._connection.calls.ask(b"DELETE", channel, repeatable=False)
        return count

    @operation
    def channels(self) -> Op[Listing]:
        return self._json(b"CHANNELS")

    @operation
    def exchanges(self) -> Op[Listing]:
        return self._json(b"EXCHANGES")

    @operation
    def bindings(self) -> Op[Listing]:
        return self._json(b"BINDINGS")

    @operation
    def handlers(self, *, everywhere: bool = False) -> Op[Listing]:
        """The handlers of the broker that this client is connected to, or a row for each on each broker."""
        return self._json(b"HANDLERS", *([b"ALL"] if everywhere else []))

    @operation
    def reload(self) -> Op[Listing]:
        """Have every broker load its plugins again. One whose row has an `error` goes on with its old code."""
        return self._json(b"REDMQ.RELOAD", repeatable=False)

    @operation
    def explain(self, address: Address, body: Any = b"", headers: Mapping[str, Any] | None = None) -> Op[Any]:
        """Where a message would go, and why. Nothing is sent."""
        data, kind = encode_body(body)
        options = named(kind=kind, headers=exact_json(dict(headers or {}), "headers"))
        exchange, *key = shared.spell_address(address)
        return (yield from self._json(b"EXPLAIN", exchange, data, *key, *options))


def _one(channel: str | None, exchange: str | None, broadcast: str | None) -> tuple[str, str]:
    given = {"channel": channel, "exchange": exchange, "broadcast": broadcast}
    chosen = [(kind, name) for kind, name in given.items() if name is not None]
    if len(chosen) != 1:
        raise Invalid("a binding needs exactly one of channel=, exchange= and broadcast=")
    return chosen[0]
