"""Sending, receiving, settling and listening, for any Redis client."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from redmq_client.protocol.envelope import NO_HEADERS, Extras, Send, message_id
from redmq_client.protocol.errors import Invalid, RedMQError
from redmq_server.broker import MAX_ERROR_LENGTH
from redmq_server.model.elements import decode_element
from redmq_server.model.options import MAX_SECONDS
from redmq_server.model.sending import Outcome, Receipt
from redmq_server.protocols.native import resp
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.dispatch import text
from redmq_server.protocols.native.elements import describe
from redmq_server.protocols.native.settling import Action, Settlement

# Well within the five seconds for which Redis clients commonly wait.
_RECEIVE_SECONDS = 2.0
_SEND_OPTIONS = (
    "key",
    "kind",
    "headers",
    "mandatory",
    "delay",
    "at",
    "ttl",
    "priority",
    "dedupe",
    "group",
    "sender",
    "replyto",
    "correlation",
)


def read_send(connection: ClientState, address: bytes, body: bytes, rest: Sequence[bytes]) -> Send:
    if not rest:
        return Send(*words.address(text(address), None), body)
    given = {name: text(value) for name, value in words.options(rest, *_SEND_OPTIONS).items()}
    kind = words.choice(given.get("kind", "bytes"), "kind", "bytes", "text", "json")
    try:
        if kind != "bytes":
            body.decode()
        if kind == "json":
            msgspec.json.decode(body, type=Raw)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the body is not valid {kind}: {error}") from None
    headers = words.json_object(given.get("headers", "{}"), "headers", connection.broker.limits.max_header_bytes)
    times = {name: words.number(given[name], name, float, MAX_SECONDS) for name in ("delay", "ttl") if name in given}
    extras = Extras(
        mandatory=words.flag(given, "mandatory", "1"),
        delay=times.get("delay"),
        ttl=times.get("ttl"),
        priority=words.number(given["priority"], "priority", int, 255) if "priority" in given else None,
        dedupe=given.get("dedupe"),
        reply_to=given.get("replyto"),
        correlation_id=given.get("correlation"),
        group=given.get("group"),
        at=max(0.0, words.moment(given["at"], "AT option").timestamp()) if "at" in given else None,
    )
    encoded = Raw(msgspec.msgpack.encode(headers)) if headers else NO_HEADERS
    return Send(*words.address(text(address), given.get("key")), body, kind, given.get("sender"), encoded, extras)


class send:
    """SEND address body [option value ...]"""

    pure = binary = pipelined = True

    def run(self, connection: ClientState, address: bytes, body: bytes, *rest: bytes) -> Awaitable[list[object]]:
        reply = asyncio.get_running_loop().create_future()

        def done(outcomes: list[Outcome]) -> None:
            outcome = Receipt(outcomes[0]) if isinstance(outcomes[0], int) else outcomes[0]
            if reply.done():
                return
            if isinstance(outcome, RedMQError):
                reply.set_exception(outcome)
            else:
                identity = message_id(connection.session.origin, number)
                reply.set_result([identity, outcome.routed, outcome.created, outcome.duplicate])

        number = connection.session.send([read_send(connection, address, body, rest)], done)
        return reply


class receive:
    """RECEIVE channel [seconds] [AUTOACK]"""

    async def run(self, connection: ClientState, channel: str, *rest: str) -> list[object] | None:
        times = [word for word in rest if word.upper() != "AUTOACK"]
        if len(times) > 1:
            raise Invalid(f"the command is {self.__doc__}")
        seconds = words.number(times[0], "wait", float, MAX_SECONDS) if times else _RECEIVE_SECONDS
        if not (found := await connection.readers.receive(connection.session, channel, seconds)):
            return None
        receipt, element = found
        reply = [receipt, *describe(decode_element(element))]
        if len(times) < len(rest):
            await ack().run(connection, receipt)
        return reply


class ack:
    """ACK receipt [receipt ...]"""

    pure = pipelined = True

    def run(self, connection: ClientState, receipt: str, *more: str) -> Awaitable[Any]:
        receipts = [*dict.fromkeys((receipt, *more))]
        return _settle(connection, receipts, len(receipts), "ack")


class retry:
    """RETRY receipt [DELAY seconds] [ERROR text]"""

    pure = pipelined = True

    def run(self, connection: ClientState, receipt: str, *rest: str) -> Awaitable[Any]:
        given = words.options(rest, "delay", "error")
        delay = words.number(given["delay"], "delay", float, MAX_SECONDS) if "delay" in given else None
        return _settle(connection, [receipt], resp.OK, "retry", delay, given.get("error"))


class reject:
    """REJECT receipt [ERROR text]"""

    pure = pipelined = True

    def run(self, connection: ClientState, receipt: str, *rest: str) -> Awaitable[Any]:
        given = words.options(rest, "error")
        return _settle(connection, [receipt], resp.OK, "reject", error=given.get("error"))


class release:
    """RELEASE receipt [DELAY seconds]"""

    pure = pipelined = True

    def run(self, connection: ClientState, receipt: str, *rest: str) -> Awaitable[Any]:
        given = words.options(rest, "delay")
        delay = words.number(given["delay"], "delay", float, MAX_SECONDS) if given else None
        return _settle(connection, [receipt], resp.OK, "release", delay)


class extend:
    """EXTEND receipt [seconds]"""

    pure = pipelined = True

    def run(self, connection: ClientState, receipt: str, seconds: str | None = None) -> Awaitable[Any]:
        extension = None if seconds is None else words.number(seconds, "extension", float, MAX_SECONDS)
        return _settle(connection, [receipt], resp.OK, "extend", extension)


def _settle(
    connection: ClientState,
    receipts: list[str],
    reply: object,
    action: Action,
    delay: float | None = None,
    error: str | None = None,
) -> Awaitable[Any]:
    settlement = Settlement(connection.user, connection.vhost, action, delay, error and error[:MAX_ERROR_LENGTH])
    return connection.settler.settle(settlement, receipts, reply)


class subscribe:
    """SUBSCRIBE address [address ...]"""

    async def run(self, connection: ClientState, address: str, *more: str) -> Any:
        _require_plain(connection)
        for each in address, *more:
            if each not in connection.subscriptions:
                await self._listen(connection, each)
            _announce(connection, "subscribe", each)
        return resp.SILENT

    async def _listen(self, connection: ClientState, address: str) -> None:
        def hear(element: bytes) -> None:
            # A client expects nothing before its subscription is confirmed.
            if address in connection.subscriptions:
                message = resp.Push(["message", address, decode_element(element).content.body])
                if error := connection.output.deliver_to_listener(resp.encode(message, connection.resp)):
                    connection.disconnect(error)

        def missed() -> None:
            if address in connection.subscriptions:
                connection.drop_subscriber()

        exchange, key = words.address(address, None)
        connection.subscriptions[address] = await connection.session.listen(exchange, key, {}, hear, on_missed=missed)


class unsubscribe:
    """UNSUBSCRIBE [address ...]"""

    async def run(self, connection: ClientState, *addresses: str) -> Any:
        _require_plain(connection)
        chosen: list[str | None] = [*(addresses or connection.subscriptions)]
        for address in chosen or [None]:
            if listener := connection.subscriptions.pop(address or "", None):
                await listener.close()
            _announce(connection, "unsubscribe", address)
        return resp.SILENT


def _require_plain(connection: ClientState) -> None:
    if connection.multiplexer:
        raise Invalid("a multiplexed connection listens with MUXLISTEN")


def _announce(connection: ClientState, what: str, address: str | None) -> None:
    connection.output.write(resp.encode(resp.Push([what, address, len(connection.subscriptions)]), connection.resp))


COMMANDS = (send, receive, ack, retry, reject, release, extend, subscribe, unsubscribe)
