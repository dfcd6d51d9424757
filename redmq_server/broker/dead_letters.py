"""Forwarding dead letters from a channel's outbox to their new address.

The outbox is a sender like any client: it numbers its letters, so any broker may forward them, or two at once,
and none is stored twice. A letter leaves the outbox only once some channel has it.
"""

import asyncio
import hashlib
import logging
from typing import TYPE_CHECKING

from msgspec.structs import replace

from redmq_client.protocol.envelope import Death, Element
from redmq_client.protocol.errors import Unavailable
from redmq_server.auth.permissions import NAMING_EXCHANGES, Rights
from redmq_server.broker.batch import Numbering
from redmq_server.broker.mailbox import Mailbox
from redmq_server.broker.resend import Letter, Resend, was_stored
from redmq_server.model.options import dead_channel
from redmq_server.model.records import UNROUTABLE
from redmq_server.store.browse import DeadLetter, read_outbox

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

log = logging.getLogger(__name__)

MAX_DEATHS = 32
# Each holds a page of letters in memory.
FORWARDERS = 8


class DeadLetters:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._running: dict[Mailbox, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(FORWARDERS)

    def forward(self, mailbox: Mailbox) -> asyncio.Task[None]:
        """Empty its outbox. Should that fail, the sweeper finds the letters again."""
        if mailbox not in self._running:
            self._running[mailbox] = self._broker.tasks.spawn(self._forward_all(mailbox))
        return self._running[mailbox]

    async def _forward_all(self, mailbox: Mailbox) -> None:
        try:
            more = True
            while more:
                async with self._turns:
                    forwarded = await self._forward_page(mailbox)
                more = (await mailbox.request(forwarded=forwarded)).outbox
        finally:
            del self._running[mailbox]

    async def _forward_page(self, mailbox: Mailbox) -> int:
        """Returns the number of the last letter forwarded."""
        broker, vhost, record = self._broker, mailbox.vhost, mailbox.record
        first, dead = await read_outbox(broker.link, mailbox.place.tag)
        if not dead or mailbox.deleted:
            return 0
        address = mailbox.options.dead_letter_address(record.name)
        elements = [_readdress(letter, record.name, address) for letter in dead]
        letters: list[Letter] = [(e, address and (e.content.exchange, e.content.key)) for e in elements]
        numbering = _numbering(mailbox, "address", first)
        outcomes = await Resend(broker, vhost, _rights(mailbox, address), letters, numbering).send(dead_letters=True)
        if stranded := [at for at, outcome in enumerate(outcomes) if not was_stored(outcome)]:
            await self._keep(mailbox, first, elements, stranded)
        broker.counters.dead_lettered += len(dead)
        return first + len(dead) - 1

    async def _keep(self, mailbox: Mailbox, first: int, elements: list[Element], stranded: list[int]) -> None:
        """Store the letters that their address did not take."""
        broker, record = self._broker, mailbox.record
        refuge = UNROUTABLE if record.amqp or record.owner else dead_channel(record.name)
        # An earlier try at this page may have stranded only later letters, whose numbers these cannot follow.
        for purpose in ("refuge", f"refuge for {first} {stranded}"):
            if not (keep := await self._unforwarded(mailbox, first, stranded)):
                return
            letters: list[Letter] = [(e, ("channel", refuge) if at in keep else None) for at, e in enumerate(elements)]
            resend = Resend(broker, mailbox.vhost, None, letters, _numbering(mailbox, purpose, first))
            outcomes = await resend.send(dead_letters=True, overfill=True)
            stranded = [at for at in sorted(keep) if not was_stored(outcomes[at])]
        if await self._unforwarded(mailbox, first, stranded):
            cause = outcomes[stranded[-1]]
            log.error("Dead letters of %r wait, since %r did not take them: %s", record.name, refuge, cause)
            raise Unavailable(f"the dead letters of {record.name!r} could not be stored")

    async def _unforwarded(self, mailbox: Mailbox, first: int, stranded: list[int]) -> set[int]:
        """Those that another broker has forwarded meanwhile only look stranded."""
        if not stranded:
            return set()
        oldest, _ = await read_outbox(self._broker.link, mailbox.place.tag, 0)
        return {at for at in stranded if first + at >= oldest}


def _numbering(mailbox: Mailbox, purpose: str, first: int) -> Numbering:
    seed = f"{purpose} {mailbox.record.born} ".encode() + mailbox.place.tag
    return Numbering(hashlib.blake2b(seed, digest_size=8, person=b"outbox").digest(), first, True, first)


def _rights(mailbox: Mailbox, address: tuple[str, str | None] | None) -> Rights | None:
    """Whose permissions apply. An address that names its destination outright was checked when it was set."""
    steward = mailbox.record.steward
    if not steward or not address or not address[0] or (address[0] in NAMING_EXCHANGES and address[1] is not None):
        return None
    return Rights(steward, mailbox.vhost)


def _readdress(letter: DeadLetter, channel: str, address: tuple[str, str | None] | None) -> Element:
    """The element with its death recorded, under its new address, and with no TTL to expire by again."""
    cause, element = letter
    content = element.content
    keys, time = (content.key, *content.cc), cause.time / 1000
    death = Death(channel, cause.reason, content.exchange, keys, time, element.failures, cause.error, ttl=content.ttl)
    others = []
    for earlier in content.deaths:
        if (earlier.channel, earlier.reason) == (channel, cause.reason):
            death = replace(earlier, time=time, attempts=death.attempts, error=death.error, count=earlier.count + 1)
        else:
            others.append(earlier)
    content = replace(content, ttl=None, deaths=(death, *others)[:MAX_DEATHS], first_death=content.first_death or death)
    if address:
        content.exchange = address[0]
        if address[1] is not None:
            content.key, content.cc, content.bcc = address[1], (), ()
    return replace(element, content=content)
