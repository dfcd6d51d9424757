"""Plain clients' acks, retries, rejects, releases and extensions, wherever the message is held.

A pool's connections may lead to different brokers or workers. A receipt names the one that holds its message, and
any other passes the settlement on.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Literal

from msgspec import Struct, field

from redmq_client.protocol.errors import DeliveryLost, LimitReached
from redmq_server.broker import BrokerGone, Gateway, Method
from redmq_server.protocols.native.plain_readers import Receipts, Unacked, holder

Action = Literal["ack", "retry", "reject", "release", "extend"]


class Settlement(Struct):
    user: str
    vhost: str
    # Brokers of other versions know it by this name.
    action: Action = field(name="verdict")
    # Or the length of an extension.
    delay: float | None
    error: str | None


# With the receipts. The wait is within the five seconds for which Redis clients commonly wait.
SETTLE = Method("settle", tuple[Settlement, list[str]], type(None), seconds=3.0)
# Each costs a request through Redis, and a client can make up as many as it likes.
MAX_BROKERS = 256


class Settler:
    def __init__(self, broker: Gateway) -> None:
        self.receipts: Receipts = {}
        self._broker = broker
        broker.rpc.serve(SETTLE, self._answer)

    def settle(self, settlement: Settlement, receipts: Sequence[str], reply: object) -> Awaitable[object]:
        """Act at once, and give `reply` when all is committed."""
        groups: dict[str, list[str]] = {}
        for receipt in receipts:
            groups.setdefault(holder(receipt) or self._broker.node, []).append(receipt)
        if len(groups) > MAX_BROKERS:
            raise LimitReached(f"one command may settle the receipts of at most {MAX_BROKERS} brokers")
        work = self._apply(settlement, groups.pop(self._broker.node, []))
        work += [self._broker.tasks.spawn(self._ask(node, settlement, theirs)) for node, theirs in groups.items()]

        async def committed() -> object:
            for each in work:
                # The message may be another connection's, and its commit should outlive this one.
                await asyncio.shield(each)
            return reply

        return committed()

    def _apply(self, settlement: Settlement, receipts: list[str]) -> list[asyncio.Future[None]]:
        self._check(settlement, receipts)
        if settlement.action == "extend":
            for plain, tag in map(self.receipts.__getitem__, receipts):
                plain.reader.extend(tag, settlement.delay)
            return []
        claimed = self._claim(receipts)
        for plain, tag in claimed:
            match settlement.action:
                case "ack":
                    plain.reader.ack((tag,))
                case "retry":
                    plain.reader.retry(tag, settlement.delay, settlement.error)
                case "reject":
                    plain.reader.reject((tag,), settlement.error)
                case "release":
                    plain.reader.release(tag, settlement.delay)
        return [plain.commit() for plain in {held.plain for held in claimed}]

    def _check(self, settlement: Settlement, receipts: list[str]) -> None:
        for receipt in receipts:
            held = self.receipts.get(receipt)
            if held is None or held.plain.owner != (settlement.user, settlement.vhost):
                raise _lost(receipt)

    def _claim(self, receipts: list[str]) -> list[Unacked]:
        """Take receipts out of use."""
        claimed = [self.receipts.pop(receipt) for receipt in set(receipts)]
        for plain, tag in claimed:
            del plain.receipts[tag]
        return claimed

    async def _ask(self, node: str, settlement: Settlement, receipts: list[str]) -> None:
        try:
            await self._broker.rpc.call(node, SETTLE, (settlement, receipts))
        except BrokerGone:
            raise _lost(receipts[0]) from None

    async def _answer(self, request: tuple[Settlement, list[str]]) -> None:
        await asyncio.gather(*self._apply(*request))


def _lost(receipt: str) -> DeliveryLost:
    return DeliveryLost(
        f"no message is held under the receipt {receipt[:40]!r}: it has been settled, its deadline has passed, "
        "or the connection that received it has ended"
    )
