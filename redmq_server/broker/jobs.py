"""What a user can do to the work in a channel: pause it, and see, cancel or release what is in flight or delayed."""

import asyncio
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from redmq_client.protocol.errors import Conflict, Invalid
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.holder import Unsettled
from redmq_server.broker.queues.table import AnyQueue, Queues
from redmq_server.cluster.rpc import Method, Rpc
from redmq_server.model.elements import decode_element
from redmq_server.model.jobs import Delayed, HeldUpGroup, InFlight
from redmq_server.model.records import Right
from redmq_server.store.browse import PAGE_MESSAGES
from redmq_server.store.jobs import peek_delayed, peek_groups, peek_held
from redmq_server.store.ops import EndDelay, Pause
from redmq_server.store.redis import Link
from redmq_server.store.timeout import RedisTimeout
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

# Only so many of a channel's in-flight messages can be looked at, the oldest, since their ages cross as one notice.
MAX_IN_FLIGHT_SHOWN = 20_000
# How often a look starts again because a reader settled something between its two halves.
LOOKS = 3

_ID = re.compile(r"[0-9a-f]{32}")


class Holding(NamedTuple):
    """One reader's oldest messages, as its broker knows them."""

    reader: str
    token: int | None
    label: str
    connection: str
    address: str
    user: str
    messages: list[Unsettled]


# With a virtual host and a channel; and then how many of the broker's oldest, or a reader and its tag.
HOLDINGS = Method("holdings", tuple[str, str, int], list[Holding], seconds=3.0)
REVOKE = Method("revoke", tuple[str, str, str, int], bool, seconds=3.0)


class _Held(NamedTuple):
    node: str
    holding: Holding
    place: int

    @property
    def message(self) -> Unsettled:
        return self.holding.messages[self.place]


class _Seen(NamedTuple):
    held: _Held
    element: bytes
    # Redis and the reader's broker were speaking of the same held list.
    certain: bool


class Jobs:
    """For one session."""

    def __init__(
        self,
        link: Link,
        topology: Topology,
        queues: Queues,
        rpc: Rpc,
        timeout: RedisTimeout,
        vhost: Vhost,
        permissions: Permissions,
    ) -> None:
        self._link = link
        self._topology = topology
        self._queues = queues
        self._rpc = rpc
        self._timeout = timeout
        self._vhost = vhost
        self._permissions = permissions

    async def pause(self, channel: str) -> None:
        """Once this returns, no broker takes another message from the channel for a reader."""
        await self._timeout.wait((await self._open("configure", channel)).request(Pause(paused=True)))

    async def resume(self, channel: str) -> None:
        await self._timeout.wait((await self._open("configure", channel)).request(Pause(paused=False)))

    async def cancel(self, channel: str, identity: str) -> bool:
        """Withdraw a message that is delayed, or waiting to be retried. Returns whether there was one."""
        return await self._end_delay(await self._open_any(channel), EndDelay(_check_id(identity), cancel=True))

    async def release(self, channel: str, identity: str) -> bool:
        """Make a delayed or in-flight message ready now, at no cost in attempts. Returns whether there was one."""
        queue, identity = await self._open("read", channel), _check_id(identity)
        if await self._end_delay(queue, EndDelay(identity, cancel=False)):
            return True
        for _ in range(LOOKS):
            if not (seen := await self._find_held(queue, bytes.fromhex(identity))):
                return False
            if seen.certain:
                node, holding, _ = seen.held
                wanted = (self._vhost.name, channel, holding.reader, seen.held.message.tag)
                return await self._rpc.call(node, REVOKE, wanted)
        raise Conflict("the reader of that message is settling others too quickly for it to be released")

    async def in_flight(self, channel: str, start: int, count: int) -> list[InFlight]:
        """What readers hold, oldest first. A page may be short; only an empty one is the end."""
        queue = await self._open("read", channel)
        stop = _check_page(start, count) + min(count, PAGE_MESSAGES)
        for _ in range(LOOKS):
            page = await self._look(queue, (await self._list_held(channel, stop))[start:stop])
            if all(seen.certain for seen in page):
                break
        return [
            InFlight(element, by.reader, by.label, by.connection, by.address, by.user, *by.messages[place][1:])
            for (_, by, place), element, _ in page
            if element
        ]

    async def delayed(self, channel: str, start: int, count: int) -> list[Delayed]:
        """By due time. A page may be short; only an empty one is the end."""
        queue = await self._open_any(channel)
        return await self._timeout.run(peek_delayed(self._link, queue.keys.tag, _check_page(start, count), count))

    async def groups(self, channel: str, count: int) -> list[HeldUpGroup]:
        """The groups whose messages have been blocked for longest."""
        queue = await self._open("read", channel)
        _check_page(0, count)
        return await self._timeout.run(peek_groups(self._link, queue.keys.tag, count))

    async def _open(self, right: Right, channel: str) -> ChannelQueue:
        await self._topology.sync()
        self._permissions.require_channel(right, channel)
        return self._queues.open(self._vhost, channel)

    async def _open_any(self, channel: str) -> AnyQueue:
        """A stream has delayed messages too."""
        await self._topology.sync()
        self._permissions.require_channel("read", channel)
        return self._queues.open_any(self._vhost, channel)

    async def _end_delay(self, queue: AnyQueue, request: EndDelay) -> bool:
        while (result := await self._timeout.wait(queue.request(request))).indexing:
            pass
        # Two callers can share one request, and only one of them did it.
        if found := request.id in result.found:
            result.found = [each for each in result.found if each != request.id]
        return found

    async def _list_held(self, channel: str, limit: int) -> list[_Held]:
        answers = await self._rpc.call_all(HOLDINGS, (self._vhost.name, channel, min(limit, MAX_IN_FLIGHT_SHOWN)))
        held = [
            _Held(node, holding, place)
            for node, holdings in sorted(answers.items())
            for holding in holdings
            for place in range(len(holding.messages))
        ]
        return sorted(held, key=lambda each: -each.message.age)[:MAX_IN_FLIGHT_SHOWN]

    async def _look(self, queue: ChannelQueue, held: list[_Held]) -> list[_Seen]:
        wanted = [(each.holding.reader, each.place) for each in held]
        found = await self._timeout.run(peek_held(self._link, queue.keys.tag, wanted)) if held else []
        return [
            _Seen(each, element, token == each.holding.token)
            for each, (token, element) in zip(held, found, strict=False)
        ]

    async def _find_held(self, queue: ChannelQueue, identity: bytes) -> _Seen | None:
        held = await self._list_held(queue.record.name, MAX_IN_FLIGHT_SHOWN)
        while page := await self._look(queue, held[:PAGE_MESSAGES]):
            for seen in page:
                if seen.element and decode_element(seen.element).id == identity:
                    return seen
            del held[: len(page)]
        return None


MakeJobs = Callable[[Vhost, Permissions], Jobs]


async def suspend_readers(queues: Iterable[ChannelQueue]) -> None:
    """Leave in Redis those that their clients can resume. None of them holds or can get a message once this returns."""
    while readers := [reader for queue in queues for reader in queue.line.members.values() if reader.needs_suspending]:
        await asyncio.gather(*(reader.suspend() for reader in readers), return_exceptions=True)


def _check_id(identity: str) -> str:
    if not _ID.fullmatch(identity := identity.lower()):
        raise Invalid(f"{identity[:40]!r} is not a message id, which has 32 hexadecimal digits")
    return identity


def _check_page(start: int, count: int) -> int:
    if not (0 <= start < 2**53 and count >= 0):
        raise Invalid("the start and the count cannot be negative")
    return start
