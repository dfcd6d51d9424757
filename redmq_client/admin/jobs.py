"""Looking at messages and steering them: peeking, pausing, cancelling, replaying and scheduling."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from redmq_client import shared
from redmq_client.admin.base import Commands, Listing, OnProgress, Row, named
from redmq_client.core.operation import Op, operation
from redmq_client.outgoing import Address, Start, check_seconds, encode_body, exact_json, spell_start
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_client.protocol.wire import decode_details, decode_elements
from redmq_client.snapshot import Peeked


class JobCommands(Commands):
    @operation
    def peek(
        self,
        channel: str,
        start: int = 0,
        count: int = 10,
        *,
        state: Literal["ready", "in_flight", "delayed"] = "ready",
    ) -> Op[list[Peeked]]:
        """Look at messages without taking them. A page may be shorter than asked for; the last is empty."""
        ask = self._connection.calls.ask
        if state == "ready":
            return list(map(Peeked, decode_elements((yield from ask(b"MUXPEEK", channel, start, count)))))
        if state not in ("in_flight", "delayed"):
            raise Invalid(f'the state is "ready", "in_flight" or "delayed", not {state!r:.40}')
        elements, details = yield from ask(b"MUXPEEK", channel, start, count, state)
        pairs = zip(decode_elements(elements), decode_details(details), strict=True)
        return [Peeked(element, **msgspec.structs.asdict(each)) for element, each in pairs]

    @operation
    def pause(self, channel: str) -> Op[None]:
        """Stop the channel's deliveries, on every broker. Sends go on."""
        yield from self._connection.calls.ask(b"REDMQ.PAUSE", channel)

    @operation
    def resume(self, channel: str) -> Op[None]:
        yield from self._connection.calls.ask(b"REDMQ.RESUME", channel)

    @operation
    def cancel(self, channel: str, id: str) -> Op[bool]:  # noqa: A002
        """Withdraw a delayed message, and return whether it was still there to withdraw."""
        return bool((yield from self._connection.calls.ask(b"REDMQ.CANCEL", channel, id, repeatable=False)))

    @operation
    def replay(self, channel: str, ids: Iterable[str] | None = None, progress: OnProgress = None) -> Op[Row]:
        """Send a channel's dead letters or unroutable messages on their way again: all of them, or those in `ids`.

        An id that two dead letters share is refused; `ID@CHANNEL` names the one that died in that channel.
        The result, like each report to `progress`, has `total`, `seen`, `replayed`, `failed` and the last `error`.
        """
        chosen = [ids] if isinstance(ids, str) else list(ids or ())
        if ids is not None and not chosen:
            raise Invalid("`ids` is empty; leave it out to replay every message")
        return (yield from self._with_progress(progress, b"REPLAY", channel, *chosen))

    @operation
    def replay_stream(
        self, stream: str, to: str, start: Start = "first", *, again: bool = False, progress: OnProgress = None
    ) -> Op[Row]:
        """Send a stream's history to the address `to`. If that ends in `@`, each message keeps its key.

        The same call later goes on from where this one stopped, unless it says `again`.
        """
        options = named(start=spell_start(start), again=int(again))
        return (yield from self._with_progress(progress, b"REDMQ.REPLAYSTREAM", stream, to, *options))

    @operation
    def cursors(self, stream: str) -> Op[Listing]:
        return self._json(b"REDMQ.CURSORS", stream)

    @operation
    def delete_cursor(self, stream: str, cursor: str) -> Op[bool]:
        """Returns whether there was one."""
        return bool((yield from self._connection.calls.ask(b"REDMQ.DELCURSOR", stream, cursor, repeatable=False)))

    @operation
    def schedule(
        self,
        name: str,
        body: Any,
        address: Address,
        cron: str | None = None,
        every: float | None = None,
        timezone: str = "UTC",
        *,
        headers: Mapping[str, Any] | None = None,
    ) -> Op[Row]:
        """Have the brokers send a message at each tick of a `cron` line, or `every` so many seconds."""
        data, kind = encode_body(body)
        exchange, *key = shared.spell_address(address)
        options = named(
            kind=kind,
            headers=exact_json(dict(headers or {}), "headers"),
            cron=cron,
            every=None if every is None else check_seconds(every, "interval"),
            timezone=timezone,
        )
        command = b"REDMQ.SCHEDULE", check_name(name, "schedule"), exchange, data
        row: Row = yield from self._json(*command, *key, *options)
        return row

    @operation
    def unschedule(self, name: str) -> Op[bool]:
        """Returns whether there was such a schedule."""
        return bool((yield from self._connection.calls.ask(b"REDMQ.UNSCHEDULE", name, repeatable=False)))

    @operation
    def schedules(self) -> Op[Listing]:
        return self._json(b"REDMQ.SCHEDULES")
