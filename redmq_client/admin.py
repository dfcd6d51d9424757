"""The client's methods that need no channel: topology, inspection and administration."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

import msgspec

from redmq_client import shared
from redmq_client.core.connection import Connection
from redmq_client.core.operation import Driver, Op, Wait, operation
from redmq_client.outgoing import Address, Receipt, SendOptions, encode_body, exact_json
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_client.protocol.wire import Argument, decode_elements
from redmq_client.shared import Arguments
from redmq_client.snapshot import Snapshot

Listing = list[dict[str, Any]]


class BaseClient:
    _connection: Connection
    _driver: Driver

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._connection.location}>"

    @property
    def max_body_bytes(self) -> int:
        """The broker's limit, once connected."""
        return self._connection.sender.limits.max_body_bytes

    @operation
    def call(self, command: str, *arguments: Argument) -> Op[Any]:
        """Run any command, such as a plugin's. It is not repeated if the connection is lost."""
        if not all(isinstance(argument, Argument) for argument in arguments):
            raise Invalid("a command's arguments must be text, bytes or numbers")
        return (yield from self._connection.calls.ask(command, *arguments, repeatable=False))

    @operation
    def send(self, body: Any, address: Address, **options: Unpack[SendOptions]) -> Op[Receipt]:
        """Send from no channel, and return once the message is stored."""
        return self._connection.sender.send(body, address, None, options)

    @operation
    def declare_exchange(
        self, name: str, handler: str, alternate: str | None = None, arguments: Arguments = None
    ) -> Op[None]:
        """`alternate` names the exchange that gets what this one cannot route. `arguments` are for the handler."""
        encoded = exact_json(dict(arguments), "exchange's arguments") if arguments else None
        words = check_name(name, "exchange"), check_name(handler, "handler")
        yield from self._connection.calls.ask(b"EXCHANGE", *words, *_named(alternate=alternate, arguments=encoded))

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
    def handlers(self) -> Op[Listing]:
        return self._json(b"HANDLERS")

    @operation
    def peek(self, channel: str, start: int = 0, count: int = 10) -> Op[list[Snapshot]]:
        """Look at waiting messages without taking them. A page may be shorter than asked for; the last is empty."""
        elements = yield from self._connection.calls.ask(b"MUXPEEK", channel, start, count)
        return [Snapshot(element) for element in decode_elements(elements)]

    @operation
    def replay(
        self, channel: str, ids: Iterable[str] | None = None, progress: Callable[[dict[str, Any]], object] | None = None
    ) -> Op[dict[str, Any]]:
        """Send a channel's dead letters or unroutable messages on their way again: all of them, or those in `ids`.

        An id that two dead letters share is refused; `ID@CHANNEL` names the one that died in that channel.
        The result, like each report to `progress`, has `total`, `seen`, `replayed`, `failed` and the last `error`.
        """
        chosen = [ids] if isinstance(ids, str) else list(ids or ())
        if ids is not None and not chosen:
            raise Invalid("`ids` is empty; leave it out to replay every message")
        call = self._connection.calls.start(b"REPLAY", channel, *chosen)
        while progress and (call.progress or not call.done):
            yield Wait(lambda: call.done or call.progress)
            latest, call.progress = call.progress, None
            if latest:
                progress(latest)
        result: dict[str, Any] = msgspec.json.decode((yield from call.result()))
        return result

    @operation
    def explain(self, address: Address, body: Any = b"", headers: Mapping[str, Any] | None = None) -> Op[Any]:
        """Where a message would go, and why. Nothing is sent."""
        data, kind = encode_body(body)
        options = _named(kind=kind, headers=exact_json(dict(headers or {}), "headers"))
        exchange, *key = shared.spell_address(address)
        return (yield from self._json(b"EXPLAIN", exchange, data, *key, *options))

    @operation
    def users(self) -> Op[Listing]:
        return self._json(b"USERS")

    @operation
    def add_user(self, name: str, password: str, *, administrator: bool = False) -> Op[None]:
        tags = [b"administrator"] if administrator else []
        yield from self._connection.calls.ask(b"ADDUSER", name, password, *tags, repeatable=False)

    @operation
    def set_password(self, name: str, password: str, *, close_connections: bool = False) -> Op[int]:
        """Returns how many other connections, on all brokers, logged in with an earlier password."""
        return self._connection.calls.ask(b"PASSWD", name, password, b"CLOSE" if close_connections else b"KEEP")

    @operation
    def grant(self, user: str, vhost: str = "/", *, configure: str = "", write: str = "", read: str = "") -> Op[None]:
        """Set a user's patterns for a virtual host. An empty one allows nothing."""
        yield from self._connection.calls.ask(b"GRANT", user, vhost, configure, write, read)

    @operation
    def revoke(self, user: str, vhost: str = "/") -> Op[None]:
        """Take away a user's access to a virtual host."""
        yield from self._connection.calls.ask(b"REVOKE", user, vhost, repeatable=False)

    @operation
    def delete_user(self, name: str) -> Op[None]:
        yield from self._connection.calls.ask(b"DELUSER", name, repeatable=False)

    @operation
    def vhosts(self) -> Op[Listing]:
        return self._json(b"VHOSTS")

    @operation
    def add_vhost(self, name: str) -> Op[None]:
        yield from self._connection.calls.ask(b"ADDVHOST", name, repeatable=False)

    @operation
    def delete_vhost(self, name: str) -> Op[None]:
        yield from self._connection.calls.ask(b"DELVHOST", name, repeatable=False)

    @operation
    def import_definitions(self, data: bytes, dry_run: bool = False) -> Op[dict[str, Any]]:
        """Apply the bytes of a RabbitMQ definitions file, and return a report."""
        return self._json(b"IMPORT", data, *([b"DRYRUN"] if dry_run else []))

    @operation
    def export_definitions(self, vhost: str | None = None) -> Op[dict[str, Any]]:
        return self._json(b"EXPORT", *([] if vhost is None else [vhost]))

    def _json(self, *command: Argument) -> Op[Any]:
        return msgspec.json.decode((yield from self._connection.calls.ask(*command)))


def _named(**options: Argument | None) -> list[Argument]:
    return [word for name, value in options.items() if value is not None for word in (name.upper(), value)]


def _one(channel: str | None, exchange: str | None, broadcast: str | None) -> tuple[str, str]:
    given = {"channel": channel, "exchange": exchange, "broadcast": broadcast}
    chosen = [(kind, name) for kind, name in given.items() if name is not None]
    if len(chosen) != 1:
        raise Invalid("a binding needs exactly one of channel=, exchange= and broadcast=")
    return chosen[0]
