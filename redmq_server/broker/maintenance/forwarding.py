"""Forwarding one page of dead letters from a channel's outbox to their new address.

Any broker may do it, or two at once, or one after another has died halfway, and each letter is stored exactly once:

1. The page's routes are pinned in Redis before anything is stored, so every try sends a letter to the same channels.
2. The outbox numbers its letters as a client does, and a channel's answer to each number is final.
3. So every try finds the same letters stranded. They go to a fallback channel, or stay, under new numbers.
4. Only then does the page leave the outbox.
"""

import asyncio
import hashlib
from typing import NamedTuple

from redmq_client.protocol.errors import Full, Unavailable
from redmq_server.auth.permissions import NAMING_EXCHANGES, Permissions
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.maintenance.letters import DeadLetterAddress, PinnedPage, PinnedRoute, readdress
from redmq_server.broker.publish.batch import BROKEN, NOWHERE, Numbering
from redmq_server.broker.publish.resends import Letter, Resends, was_stored
from redmq_server.broker.publish.routing import BatchRouter
from redmq_server.broker.publish.sender import MakeSender
from redmq_server.broker.publish.staging import COMMIT_FAILED
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.state import Phase
from redmq_server.clock import Clock
from redmq_server.model.options import FAILED, dead_channel
from redmq_server.model.sending import Outcome, Route, Target
from redmq_server.model.stats import Counters
from redmq_server.store.browse import OutboxPage, read_outbox
from redmq_server.store.ops import Forget, Pin
from redmq_server.store.redis import Link
from redmq_server.tasks import new_future, resolve
from redmq_server.topology.sync import Topology

# A page ends with the letter whose routing passes this, so that a slow plugin pins down little.
ROUTING_SECONDS = 0.25


class Progress(NamedTuple):
    # How many letters the page had, and whether the outbox has more.
    letters: int
    more: bool
    # Why none could leave, if none could.
    obstacle: str | None = None
    # Whether it took long, as it does through a slow plugin.
    slow: bool = False


class Forwarder:
    def __init__(
        self,
        link: Link,
        topology: Topology,
        router: BatchRouter,
        make_sender: MakeSender,
        capacity: Capacity,
        counters: Counters,
        clock: Clock,
    ) -> None:
        self._link = link
        self._topology = topology
        self._router = router
        self._make_sender = make_sender
        self._capacity = capacity
        self._counters = counters
        self._clock = clock

    async def forward(self, queue: ChannelQueue, page: OutboxPage) -> Progress:
        """`page` has at least all the letters that are pinned."""
        started = self._clock.monotonic()
        routes = page.routes or (await queue.request(Pin(page.first, await self._route(queue, page)))).routes
        pinned = PinnedPage.decode(routes) if routes else None
        if pinned is None or len(pinned.letters) > len(page.letters):
            # Another broker was first.
            return Progress(0, True)
        vhost, record, count = queue.vhost, queue.record, len(pinned.letters)
        # That broker may know of channels that this one does not yet.
        await asyncio.shield(self._topology.request_sync())
        fallback = Target(FAILED if record.amqp or record.owner else dead_channel(record.name), create=True)
        current = [route.route(vhost) for route in pinned.routes]
        if self._capacity.is_short:
            await self._capacity.read()
            targets = (target for route in current for target in route.targets or (fallback,))
            if large := self._capacity.holds_back_dead_letters(vhost.name, targets):
                return Progress(count, True, f"Redis is short of room, and {large!r} must be drained first")

        elements = [readdress(letter, record.name, pinned.address) for letter in page.letters[:count]]
        ways = [pin.with_copies(route) for pin, route in zip(pinned.routes, current, strict=True)]
        letters = [Letter(element, ways[place]) for element, place in zip(elements, pinned.letters, strict=True)]
        outcomes = await self._store(queue, letters, "address", page.first, waits=pinned.waits)
        stranded, kept = _sort_out(pinned, outcomes)
        if stranded and await self._is_unforwarded(queue, page.first):
            route = Route((fallback,))
            letters = [Letter(element, route if at in stranded else None) for at, element in enumerate(elements)]
            outcomes = await self._store(queue, letters, "refuge", page.first)
            # One whose address was deleted between two tries comes after later ones, and needs a new number.
            kept |= {at: PinnedRoute() for at in stranded if not was_stored(outcomes[at])}
            kept = dict(sorted(kept.items()))

        forget = Forget(page.first, count, list(kept) or None)
        if any(route.stored for route in kept.values()):
            forget.routes = PinnedPage.of(pinned.address, _waits(queue), list(kept.values())).encode()
        more = (await queue.request(forget)).outbox
        self._counters.dead_lettered += count - len(kept)
        obstacle = "their address is full, or leads nowhere" if len(kept) == count else None
        return Progress(count, more, obstacle, slow=self._clock.monotonic() - started > ROUTING_SECONDS)

    async def _route(self, queue: ChannelQueue, page: OutboxPage) -> str:
        await asyncio.shield(self._topology.request_sync())
        vhost, name, amqp = queue.vhost, queue.record.name, queue.record.amqp
        address = queue.options.dead_letter_address(name)
        elements = [readdress(letter, name, address) for letter in page.letters]
        letters = [Letter(each, address and (each.content.exchange, each.content.key), amqp) for each in elements]
        batch = Resends(vhost, _permissions(queue, address), letters, Numbering(b"", 0), lambda _: None)
        deadline = self._clock.monotonic() + ROUTING_SECONDS
        batch.has_time = lambda: self._clock.monotonic() < deadline
        if not self._router.route(batch):
            await self._router.route_slowly(batch)
        routes = zip(batch.routes or [NOWHERE], elements[: batch.routed], strict=False)
        pins = [PinnedRoute.of(r, e.content, vhost, batch.changed.get(at)) for at, (r, e) in enumerate(routes)]
        return PinnedPage.of(address, _waits(queue), pins).encode()

    async def _store(
        self, queue: ChannelQueue, letters: list[Letter], purpose: str, first: int, *, waits: bool = False
    ) -> list[Outcome]:
        """`purpose` is part of the sender's stored identity, so it never changes."""
        seed = f"{purpose} {queue.record.generation} ".encode() + queue.keys.tag
        numbering = Numbering(hashlib.blake2b(seed, digest_size=8, person=b"outbox").digest(), first, True, first)
        answer = new_future()
        batch = Resends(queue.vhost, None, letters, numbering, lambda outcomes: resolve([answer], outcomes))
        batch.dead_letters, batch.overfills = True, purpose == "refuge"
        batch.keeps_refused, batch.hands_over = waits, not waits
        self._make_sender(None, True).submit(batch)
        outcomes: list[Outcome] = await answer
        if any(outcome is COMMIT_FAILED or outcome is BROKEN for outcome in outcomes):
            # Whether they were stored is unknown, so they must not go anywhere else.
            raise Unavailable("a commit failed")
        return outcomes

    async def _is_unforwarded(self, queue: ChannelQueue, first: int) -> bool:
        """Once another broker has gone past a page, the channels forget it, and its letters only look stranded."""
        return (await read_outbox(self._link, queue.keys.tag, 0, 0)).first == first


def _sort_out(pinned: PinnedPage, outcomes: list[Outcome]) -> tuple[set[int], dict[int, PinnedRoute]]:
    """The letters that go to the fallback channel, and those that wait, each with where it has yet to go."""
    stranded, kept = set(), {}
    for at, (place, outcome) in enumerate(zip(pinned.letters, outcomes, strict=True)):
        route = pinned.routes[place]
        stored = route.stored or was_stored(outcome)
        if pinned.waits and isinstance(outcome, Full) and stored:
            kept[at] = route.only(outcome.refused)
        elif pinned.waits and not (stored or route.loops):
            kept[at] = route
        elif not stored:
            stranded.add(at)
    return stranded, kept


def _waits(queue: ChannelQueue) -> bool:
    """A channel that is being deleted can keep nothing waiting."""
    return queue.state.phase is Phase.OPEN and not queue.record.owner and queue.vhost.dead_letters_wait(queue.record)


def _permissions(queue: ChannelQueue, address: DeadLetterAddress) -> Permissions | None:
    """Whose permissions apply. An address that names its destination outright was checked when it was set."""
    user = queue.record.dead_letter_user
    if not user or not address or not address[0] or (address[0] in NAMING_EXCHANGES and address[1] is not None):
        return None
    return Permissions(user, queue.vhost)
