"""Deleting channels: on request, when abandoned, and when their connection has gone.

Redis closes a channel in the same step as the check that allows its deletion. What follows can be repeated by any
broker: forward its dead letters, take it out of the topology, and wipe its keys.
"""

import asyncio
import itertools
import logging
from typing import Any

from redmq_client.protocol.errors import Conflict, NotFound, Unavailable
from redmq_client.protocol.wording import counted
from redmq_server.broker.maintenance.dead_letters import DeadLetters
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.table import AnyQueue, Queues
from redmq_server.broker.queues.wipe import Wiper
from redmq_server.clock import Clock
from redmq_server.model.records import BindingRecord, Change, ChannelRecord, Owner
from redmq_server.model.stats import Counters
from redmq_server.store.ops import Close
from redmq_server.store.results import QueueResult
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Tasks
from redmq_server.topology.removal import removal
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

TOMBSTONES_PER_PASS = 1000
# How long a request waits for a channel's dead letters to leave it. The deletion itself goes on.
DEAD_LETTERS_SECONDS = 30.0


class Deleter:
    def __init__(
        self,
        topology: Topology,
        queues: Queues,
        wiper: Wiper,
        dead_letters: DeadLetters,
        counters: Counters,
        timeout: RedisTimeout,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._topology = topology
        self._queues = queues
        self._wiper = wiper
        self._dead_letters = dead_letters
        self._counters = counters
        self._timeout = timeout
        self._tasks = tasks
        self._clock = clock
        self._orphans: set[tuple[str, str, str]] = set()
        queues.needs_care.connect(self._finish_if_closed)
        queues.stream_closed.connect(self._finish_if_closed)

    async def delete(self, queue: AnyQueue, if_unused: bool, if_empty: bool) -> int:
        """Returns how many messages it had."""
        result = await self._timeout.wait(queue.request(Close(if_unused, if_empty)))
        if not result.closed:
            raise Conflict(
                f"channel {queue.record.name!r} is {'in use' if if_unused and result.consumers else 'not empty'}"
            )
        await self.wait_for(queue)
        return result.ready + result.delayed

    async def wait_for(self, queue: AnyQueue) -> None:
        """Wait for the deletion that is under way, if any."""
        if deletion := queue.deletion:
            if not await self._timeout.wait(self._clock.wait(deletion, DEAD_LETTERS_SECONDS)):
                raise Unavailable(f"channel {queue.record.name!r} will be deleted once its dead letters have moved on")
            deletion.result()

    async def release(self, vhost: Vhost, record: ChannelRecord | BindingRecord) -> None:
        """Remove a private channel or a tap, unless it has gone or a new connection has taken it over."""
        if isinstance(record, BindingRecord):
            await self._topology.change(lambda: removal(vhost, [record]) if vhost.has_binding(record) else None)
            return
        await self._topology.sync()
        if (current := vhost.channels.get(record.name)) and current.owner == record.owner:
            queue = self._queues.open(vhost, record.name)
            # It is not closed, since the topology alone can say whether its owner has come back.
            try:
                await self._timeout.run(self._remove(queue, await self._timeout.wait(queue.request()), record.owner))
            except NotFound:
                return

    def release_orphan(self, vhost: Vhost, record: ChannelRecord | BindingRecord) -> None:
        """Its connection has gone. Release it once its client has had its time to come back."""
        if record.owner:
            name = record.name if isinstance(record, ChannelRecord) else record.destination
            if (orphan := (vhost.name, name, record.owner.session)) not in self._orphans:
                self._orphans.add(orphan)
                releasing = self._tasks.spawn(self._release_later(vhost, record, record.owner.grace))
                releasing.add_done_callback(lambda _: self._orphans.discard(orphan))

    async def clear_tombstones(self) -> None:
        standing = self._topology.cache.tombstones
        while page := list(itertools.islice(standing.values(), TOMBSTONES_PER_PASS)):
            await self._wiper.wipe(page)

            def decide() -> Change | None:
                wiped = [each for each in page if standing.get((each.vhost, each.name)) == each]
                return Change(remove=[*wiped]) if wiped else None

            await self._topology.change(decide)
            if len(page) < TOMBSTONES_PER_PASS:
                return

    def _finish_if_closed(self, queue: AnyQueue, result: QueueResult) -> None:
        def forget(_: asyncio.Future[Any]) -> None:
            queue.state.deletion = None

        if result.closed and not queue.deletion:
            queue.state.deletion = self._tasks.spawn(self._remove(queue, result, None))
            queue.state.deletion.add_done_callback(forget)

    async def _remove(self, queue: AnyQueue, result: QueueResult, owner: Owner | None) -> None:
        """With an `owner`, only while the channel is still theirs."""
        if result.outbox and isinstance(queue, ChannelQueue):
            await asyncio.wait([self._dead_letters.forward(queue)])
        record, decided = queue.record, False

        def decide() -> Change | None:
            nonlocal decided
            decided = not queue.deleted and owner in (None, queue.record.owner)
            return removal(queue.vhost, [queue.record]) if decided else None

        await self._topology.change(decide, patient=True)
        if decided and result.closed != "deleted" and (count := result.ready + result.delayed):
            self._counters.dropped += count
            if result.closed == "expired":
                log.warning(
                    "Channel %r in %r has expired, with %s", record.name, record.vhost, counted(count, "message")
                )
        if queue.deleted:
            await self._wiper.wipe([record])

    async def _release_later(self, vhost: Vhost, record: ChannelRecord | BindingRecord, grace: float) -> None:
        await self._clock.sleep(grace)
        await self.release(vhost, record)
