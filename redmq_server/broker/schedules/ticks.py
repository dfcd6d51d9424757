"""Sending one schedule's tick.

Any broker may do it, or two at once, or one after another has died halfway, and the tick is stored exactly once:

1. A broker routes the message, and pins that route in the schedule's state, in the step that moves on to the next tick.
   Only one such step can succeed.
2. The message is numbered by its tick, as a client's are, and a channel's answer to each number is final.
3. Only once it is stored, or kept in `redmq.failed`, does the pin go. Until then no later tick begins.
"""

import asyncio
import hashlib
import logging

from msgspec.structs import replace

from redmq_client.protocol.envelope import Content, Element
from redmq_client.protocol.errors import Full, RedMQError, RouteError, Unavailable, Unroutable
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.maintenance.letters import PinnedRoute
from redmq_server.broker.publish.batch import BROKEN, KEEP, NOWHERE, Batch, Numbering
from redmq_server.broker.publish.failures import PASSING_ERRORS, failure_letters
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.broker.publish.resends import Letter, Resends
from redmq_server.broker.publish.routing import BatchRouter
from redmq_server.broker.publish.sender import MakeSender
from redmq_server.broker.publish.staging import COMMIT_FAILED
from redmq_server.broker.schedules.state import Pinned, State, send_of
from redmq_server.model.limits import Limits
from redmq_server.model.records import ScheduleRecord
from redmq_server.model.schedules import next_tick
from redmq_server.model.sending import Outcome, Route, SendMode
from redmq_server.model.stats import Counters
from redmq_server.store import schedules as store
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.tasks import new_future, resolve
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

# The broker that took the last tick has this long before the others step in, so that one alone does the work.
HEAD_START_SECONDS = 0.25


class Ticker:
    def __init__(
        self,
        link: Link,
        node: str,
        topology: Topology,
        router: BatchRouter,
        make_sender: MakeSender,
        capacity: Capacity,
        counters: Counters,
        limits: Limits,
        redis_clock: RedisClock,
    ) -> None:
        self._link = link
        self._node = node
        self._topology = topology
        self._router = router
        self._make_sender = make_sender
        self._capacity = capacity
        self._counters = counters
        self._limits = limits
        self._redis_clock = redis_clock

    def now(self) -> float:
        return self._redis_clock.now() / 1000

    async def step(self, like: ScheduleRecord) -> float | None:
        """Send a tick if one is due. Returns when to come again, or None if no schedule has that name any more."""
        stored = await store.swap(self._link, like)
        # Whoever wrote that state may know of changes that this broker does not yet.
        await asyncio.shield(self._topology.request_sync())
        vhost = self._topology.cache.vhosts.get(like.vhost)
        record = vhost.schedules.get(like.name) if vhost else None
        if stored is None or vhost is None or record is None:
            return None if record is None else self.now()
        state = State.of(record, stored, self.now())
        changed = not stored or state != State.decode(stored)
        if not changed:
            turn = state.since if state.pinned else state.due
            if self.now() < (turn := turn if state.node in ("", self._node) else turn + HEAD_START_SECONDS):
                return turn
            if not state.pinned:
                state, changed = await self._pin(vhost, record, state), True
        if changed:
            seen, stored = stored, state.encode()
            if await store.swap(self._link, record, seen, stored) != stored:
                return self.now()
        if state.pinned:
            error = await self._store(vhost, record, state, state.pinned)
            finished = replace(state, pinned=None, error=error, node=self._node).encode()
            # A broker that was overtaken is refused by the channels, which says nothing about the tick.
            if await store.swap(self._link, record, stored, finished) == finished and error and error != state.error:
                log.warning("The schedule %r in %r was not delivered: %s", record.name, record.vhost, error)
        return state.due

    async def _pin(self, vhost: Vhost, record: ScheduleRecord, state: State) -> State:
        """It is routed as its maker's own send would be now."""
        send, numbering = send_of(record, state.due), Numbering(state.origin, state.ticks + 1)
        permissions = Permissions(record.user, vhost)
        batch = NewSends(vhost, permissions, self._limits, [send], numbering, SendMode.CONFIRMED, lambda _: None)
        if not self._router.route(batch):
            await self._router.route_slowly(batch)
        [route], error = batch.routes or [NOWHERE], batch.decided.get(0)
        # While Redis has no room the tick waits, and those that pass meanwhile become one with it.
        if refusal := self._capacity.refusal(vhost.name, route.targets or (KEEP,), batch.size * batch.width):
            raise refusal
        now = self.now()
        pinned = Pinned(PinnedRoute.of(route, Content("", "", b""), vhost, batch.changed.get(0)))
        if isinstance(error, Unroutable):
            pinned = replace(pinned, error=str(error), kept="unroutable")
        elif isinstance(error, RedMQError):
            pinned = replace(pinned, error=str(error), kept="failed" if isinstance(error, PASSING_ERRORS) else None)
        due = next_tick(record, max(now, state.due), state.due)
        state = replace(state, ticks=state.ticks + 1, last=state.due, node=self._node, pinned=pinned)
        return replace(state, due=due, since=now)

    async def _store(self, vhost: Vhost, record: ScheduleRecord, state: State, pinned: Pinned) -> str | None:
        """Returns why the tick was not delivered, if it was not."""
        send = send_of(record, state.last or 0)
        content = Content(send.exchange, send.key, send.body, send.kind, None, send.headers, record.user)
        element = Element(1, state.origin + state.ticks.to_bytes(8), 0, 0, 0, False, 0, len(send.body), content)
        letter = Letter(element, pinned.route.with_copies(pinned.route.route(vhost)))
        batch, error = await self._submit(vhost, letter, state.origin, state.ticks)
        if pinned.error is not None:
            error = (Unroutable if pinned.kept == "unroutable" else RouteError)(pinned.error)
        if not isinstance(error, RedMQError):
            return None
        # Once another broker has gone on to the next tick, channels no longer say what became of this one.
        current = await store.swap(self._link, record) if pinned.error is None or pinned.kept else None
        if current and (later := State.decode(current)).pinned and later.ticks == state.ticks:
            await self._keep(batch, letter, error, state)
        return str(error)

    async def _keep(self, batch: Batch, letter: Letter, error: RedMQError, state: State) -> None:
        """Nobody is there to be told, so it goes where such sends do."""
        if isinstance(error, Unroutable):
            self._counters.unroutable += 1
            letters = [Letter(letter.element, Route((KEEP,)))]
        else:
            letters = failure_letters(batch, 0, error, self._counters, self._redis_clock.now())
            self._counters.failed += len(letters)
        for each in letters:
            channel = each.element.content.deaths[0].channel if isinstance(error, Full) else ""
            origin = hashlib.blake2b(channel.encode(), digest_size=8, key=state.origin).digest()
            await self._submit(batch.vhost, each, origin, state.ticks, overfills=True)

    async def _submit(
        self, vhost: Vhost, letter: Letter, origin: bytes, number: int, *, overfills: bool = False
    ) -> tuple[Batch, Outcome]:
        answer, numbering = new_future(), Numbering(origin, number, True, number)
        batch = Resends(vhost, None, [letter], numbering, lambda outcomes: resolve([answer], outcomes))
        batch.dead_letters, batch.overfills = True, overfills
        self._make_sender(None, True).submit(batch)
        [outcome] = await answer
        if outcome is COMMIT_FAILED or outcome is BROKEN:
            # Whether it was stored is unknown, so it must not go anywhere else.
            raise Unavailable("a commit failed")
        return batch, outcome
