"""Plain clients' acks, retries, rejects and releases, wherever the message is held.

A pool's connections may lead to different brokers or workers. A receipt names the one that holds its message, and
any other passes the settlement on.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Sequence
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from redmq_client.protocol.errors import DeliveryLost, RedMQError, Unavailable
from redmq_server.broker import Broker
from redmq_server.protocols.native.holdings import Held, Receipts, holder
from redmq_server.store import notices

# Within the five seconds for which Redis clients commonly wait.
_ANSWER_SECONDS = 3.0
# A broker with no known lease has almost always gone, but may only just have started.
_STRANGER_SECONDS = 1.0

Verdict = Literal["ack", "retry", "reject", "release"]


class Settlement(Struct):
    user: str
    vhost: str
    verdict: Verdict
    delay: float | None
    error: str | None


class _Request(Struct, tag="request"):
    node: str
    number: int
    settlement: Settlement
    receipts: list[str]


class _Answer(Struct, tag="answer"):
    number: int
    failure: str | None


_decode = msgspec.json.Decoder(_Request | _Answer).decode


class Settler:
    def __init__(self, broker: Broker) -> None:
        self.receipts: Receipts = {}
        self._broker = broker
        self._numbers = itertools.count(1)
        self._answers: dict[int, asyncio.Future[str | None]] = {}
        broker.on_relayed = self._hear

    def settle(self, settlement: Settlement, receipts: Sequence[str], reply: object) -> Awaitable[object]:
        """Act at once, and give `reply` when all is committed."""
        groups: dict[str, list[str]] = {}
        for receipt in receipts:
            groups.setdefault(holder(receipt) or self._broker.node, []).append(receipt)
        work = self._apply(settlement, groups.pop(self._broker.node, []))
        work += [self._broker.tasks.spawn(self._ask(node, settlement, theirs)) for node, theirs in groups.items()]

        async def committed() -> object:
            for each in work:
                # The message may be another connection's, and its commit should outlive this one.
                await asyncio.shield(each)
            return reply

        return committed()

    def _apply(self, settlement: Settlement, receipts: list[str]) -> list[asyncio.Future[None]]:
        claimed = self._claim(settlement, receipts)
        for holding, tag in claimed:
            match settlement.verdict:
                case "ack":
                    holding.reader.ack((tag,))
                case "retry":
                    holding.reader.retry(tag, settlement.delay, settlement.error)
                case "reject":
                    holding.reader.reject((tag,), settlement.error)
                case "release":
                    holding.reader.requeue((tag,))
        return [holding.commit() for holding in {held.holding for held in claimed}]

    def _claim(self, settlement: Settlement, receipts: list[str]) -> list[Held]:
        """Take receipts out of use: all of them, or none."""
        for receipt in receipts:
            held = self.receipts.get(receipt)
            owner = held.holding.holdings.caller if held else None
            if owner is None or (owner.user, owner.vhost) != (settlement.user, settlement.vhost):
                raise _lost(receipt)
        claimed = [self.receipts.pop(receipt) for receipt in set(receipts)]
        for holding, tag in claimed:
            del holding.receipts[tag]
        return claimed

    async def _ask(self, node: str, settlement: Settlement, receipts: list[str]) -> None:
        broker, number = self._broker, next(self._numbers)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        self._tell(node, _Request(broker.node, number, settlement, receipts))
        try:
            await asyncio.wait([answer], timeout=_ANSWER_SECONDS if node in broker.lease.leases else _STRANGER_SECONDS)
        finally:
            del self._answers[number]
        if answer.done():
            if failure := answer.result():
                raise DeliveryLost(failure)
        elif node in broker.lease.leases:
            raise Unavailable("the broker that holds the message has not answered")
        else:
            raise _lost(receipts[0])

    async def _answer(self, request: _Request) -> None:
        failure = None
        try:
            await asyncio.gather(*self._apply(request.settlement, request.receipts))
        except RedMQError as error:
            failure = str(error)
        self._tell(request.node, _Answer(request.number, failure))

    def _tell(self, node: str, content: _Request | _Answer) -> None:
        self._broker.notify(node, notices.Relayed(Raw(msgspec.json.encode(content))))

    def _hear(self, content: Raw) -> None:
        heard = _decode(content)
        if isinstance(heard, _Request):
            self._broker.tasks.spawn(self._answer(heard))
        elif (answer := self._answers.get(heard.number)) and not answer.done():
            answer.set_result(heard.failure)


def _lost(receipt: str) -> DeliveryLost:
    return DeliveryLost(
        f"no message is held under the receipt {receipt[:40]!r}: it has been settled, "
        "or the connection that received it has ended"
    )
