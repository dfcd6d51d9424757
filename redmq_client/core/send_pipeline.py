"""`send_many`: draws items, sends them in batches within a window, and keeps only totals."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from msgspec.structs import replace

from redmq_client.core.clock import Clock
from redmq_client.core.operation import Op, Wait
from redmq_client.core.sender import Batch, Sender
from redmq_client.core.writer import Writer
from redmq_client.outgoing import Address, Receipt, SendOptions, Summary, encode_body, encode_options, make_send
from redmq_client.protocol.envelope import Extras, Kind, Send
from redmq_client.protocol.errors import Invalid, RedMQError
from redmq_client.protocol.names import MAX_NAME_BYTES
from redmq_client.tracing import Sending

Item = tuple[Any, Address] | tuple[Any, Address, SendOptions]

_WINDOW_SENDS = 1000
_WINDOW_BYTES = 8 * 2**20
# One budget bounds a batch both in bytes and in number, since each send is charged as if it were this much larger.
_BATCH_SENDS = 500
_SEND_COST = 4096
_BATCH_BUDGET = _BATCH_SENDS * _SEND_COST
_GATHER_SECONDS = 0.002


class SendPipeline:
    """A driver calls `draw` without the lock, since the iterable may block, and runs `advance` whenever it says so."""

    def __init__(self, channel: str | None, options: SendOptions, sender: Sender, writer: Writer, clock: Clock) -> None:
        sender.require_entered()
        self._sender = sender
        self._writer = writer
        self._clock = clock
        self._channel = channel
        self._options = options
        self._headers, self._extras = encode_options(options, sender.limits)
        self._span: Sending | None = None
        self._drawn: list[Send] = []
        self._flush_deferred = False
        self._budget = _BATCH_BUDGET
        self._due = self._clock() + _GATHER_SECONDS
        self._batches: deque[Batch] = deque()
        self._summary = Summary()
        self._refusal: RedMQError | None = None
        # The outcomes from the first failure on.
        self._outcomes: list[Receipt | RedMQError] = []

    @property
    def failed(self) -> bool:
        return bool(self._outcomes or self._refusal)

    @contextlib.contextmanager
    def traced(self) -> Iterator[None]:
        """One span covers the whole call, if the program is being traced."""
        tracer = self._sender.tracer()
        with tracer.sending(None) if tracer else contextlib.nullcontext() as self._span:
            yield

    def draw(self, items: Iterable[Any]) -> bool:
        """Take items until it is time to `advance` (True), or until there are no more."""
        append, channel, headers, extras = self._drawn.append, self._channel, self._headers, self._extras
        max_body_bytes, budget, due = self._sender.limits.max_body_bytes, self._budget, self._due
        overhead, clock = _SEND_COST + len(headers), self._clock
        kind: Kind
        for item in items:
            try:
                send = None
                # The usual item, by the shortest way. `_make_send` takes all others, and words any refusal.
                if type(item) is tuple and len(item) == 2:
                    body, address = item
                    if type(address) is str and address.isascii() and len(address) <= MAX_NAME_BYTES:
                        exchange, at, key = address.partition("@")
                        body, kind = (body, "bytes") if type(body) is bytes else encode_body(body)
                        if not at:
                            exchange, key = address and "channel", address
                        if exchange and len(body) <= max_body_bytes:
                            send = Send(exchange, key, body, kind, channel, headers, extras)
                            budget -= len(body) + overhead
                elif type(item) is tuple and len(item) == 3 and (send := self._grouped_send(*item)):
                    budget -= len(send.body) + overhead
                if send is None:
                    send = self._make_send(item)
                    budget -= len(send.body) + len(send.headers) + _SEND_COST
            except RedMQError as error:
                self._refusal = error
                return True
            append(send)
            if not self._flush_deferred:
                # The next item may be long in coming, and this one must not wait for it.
                self._flush_deferred = True
                self._writer.defer(self._flush_late)
            if budget <= 0 or clock() > due:
                return True
        self._budget = budget
        return False

    def advance(self) -> Op[None]:
        """Send what was drawn, and wait until the window has room for another batch."""
        self._flush()
        yield Wait(self._oldest_answered, 0)
        while self._collect() and not self.failed and self._window_full():
            yield Wait(self._oldest_answered)
        self._budget = _BATCH_BUDGET
        self._due = self._clock() + _GATHER_SECONDS

    def finish(self) -> Op[Summary]:
        self._flush()
        while self._collect():
            yield Wait(self._oldest_answered)
        if self._refusal:
            self._outcomes.append(self._refusal)
        if self._outcomes:
            error = cast(RedMQError, self._outcomes[0])
            error.index, error.outcomes = self._summary.sent, self._outcomes
            error.add_note(f"send_many stopped at item {error.index}; all earlier items were sent")
            raise error
        return self._summary

    def _grouped_send(self, body: Any, address: Any, options: Any) -> Send | None:
        """The short way for an item whose only option is its group."""
        if type(options) is not dict or len(options) != 1 or type(address) is not str or not address.isascii():
            return None
        group = options.get("group")
        if type(group) is not str or not group.isascii() or not 0 < len(group) <= MAX_NAME_BYTES:
            return None
        exchange, at, key = address.partition("@")
        kind: Kind
        body, kind = (body, "bytes") if type(body) is bytes else encode_body(body)
        if not exchange or len(address) > MAX_NAME_BYTES or len(body) > self._sender.limits.max_body_bytes:
            return None
        extras = replace(self._extras, group=group) if self._extras else Extras(group=group)
        return Send(
            exchange if at else "channel", key if at else address, body, kind, self._channel, self._headers, extras
        )

    def _make_send(self, item: Any) -> Send:
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise Invalid(f"send_many takes (body, address) or (body, address, options), not {item!r:.60}")
        own = item[2] if len(item) == 3 else {}
        if not isinstance(own, Mapping):
            raise Invalid(f"an item's options must be a mapping, not {type(own).__name__}")
        options = cast(SendOptions, {**self._options, **own})
        return make_send(item[0], item[1], self._channel, options, self._sender.limits)

    def _flush_late(self) -> None:
        self._flush_deferred = False
        self._flush()

    def _flush(self) -> None:
        # `draw` may be appending in another thread, so take exactly what was seen.
        if sends := self._drawn[:]:
            del self._drawn[: len(sends)]
            if self._span:
                self._span.stamp(sends)
            self._batches.append(self._sender.submit(sends))

    def _oldest_answered(self) -> bool:
        return not self._batches or bool(self._batches[0].outcomes)

    def _window_full(self) -> bool:
        sends = sum(batch.count for batch in self._batches)
        return sends + _BATCH_SENDS > _WINDOW_SENDS or sum(len(b.payload) for b in self._batches) > _WINDOW_BYTES

    def _collect(self) -> bool:
        """Count the batches that have been answered, and tell whether any is left."""
        summary = self._summary
        while self._batches and self._batches[0].outcomes:
            batch = self._batches.popleft()
            if not self._outcomes and set(map(type, batch.outcomes)) == {int}:
                summary.sent += batch.count
                summary.unrouted += batch.outcomes.count(0)
                continue
            for index in range(batch.count):
                outcome = self._sender.outcome(batch, index)
                if self._outcomes or isinstance(outcome, RedMQError):
                    self._outcomes.append(outcome)
                else:
                    summary.sent += 1
                    summary.unrouted += not (outcome.routed or outcome.duplicate)
                    summary.duplicates += outcome.duplicate
                    summary.created += outcome.created
        return bool(self._batches)
