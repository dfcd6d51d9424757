"""Emptying outboxes, so that no channel's dead letters hold up another's and all of them fit in bounded memory."""

import asyncio

from redmq_client.protocol.errors import Unavailable
from redmq_server.alarms import Alarms
from redmq_server.broker.maintenance.forwarding import Forwarder, Progress
from redmq_server.broker.maintenance.letters import PinnedPage
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.table import Queues
from redmq_server.clock import Clock
from redmq_server.store.browse import PAGE_BYTES, PAGE_MESSAGES, read_outbox
from redmq_server.store.redis import Link
from redmq_server.tasks import Tasks

# Many outboxes at once may each hold a small page in memory, and a few a large one.
SMALL_PAGES, SMALL_PAGE_MESSAGES, SMALL_PAGE_BYTES = 256, 32, 2**16
LARGE_PAGES = 8
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 2.0


class DeadLetters:
    def __init__(
        self, link: Link, queues: Queues, forwarder: Forwarder, alarms: Alarms, tasks: Tasks, clock: Clock
    ) -> None:
        self._link = link
        self._forwarder = forwarder
        self._alarms = alarms
        self._tasks = tasks
        self._clock = clock
        self._running: dict[ChannelQueue, asyncio.Task[None]] = {}
        self._obstacles: dict[ChannelQueue, str] = {}
        self._small_pages = asyncio.Semaphore(SMALL_PAGES)
        self._large_pages = asyncio.Semaphore(LARGE_PAGES)
        queues.needs_care.connect(lambda queue, result: result.outbox and self.forward(queue))

    def forward(self, queue: ChannelQueue) -> asyncio.Task[None]:
        """Empty its outbox. Should that fail, the sweeper finds the letters again."""
        if queue not in self._running:
            self._running[queue] = self._tasks.spawn(self._forward_all(queue))
        return self._running[queue]

    async def _forward_all(self, queue: ChannelQueue) -> None:
        large, pause = False, FIRST_PAUSE_SECONDS
        try:
            while not queue.deleted:
                try:
                    progress = await self._forward_page(queue, large and not self._large_pages.locked())
                except Unavailable as error:
                    progress = Progress(0, True, str(error))
                self._set_obstacle(queue, progress.obstacle)
                # A later commit than the page's last may have added letters, and found this task still running.
                if not (progress.more or queue.state.last.outbox):
                    return
                # Only an outbox whose letters move quickly earns a large page.
                large = progress.letters > 0 and not (progress.obstacle or progress.slow)
                if progress.obstacle:
                    await self._clock.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if progress.obstacle else FIRST_PAUSE_SECONDS
        finally:
            del self._running[queue]
            self._set_obstacle(queue, None)

    async def _forward_page(self, queue: ChannelQueue, large: bool) -> Progress:
        tag = queue.keys.tag
        if not large:
            async with self._small_pages:
                page = await read_outbox(self._link, tag, SMALL_PAGE_MESSAGES, SMALL_PAGE_BYTES)
                if len(page.letters) >= (len(PinnedPage.decode(page.routes).letters) if page.routes else 1):
                    return await self._forwarder.forward(queue, page)
        if large or page.waiting:
            async with self._large_pages:
                page = await read_outbox(self._link, tag, PAGE_MESSAGES, PAGE_BYTES, at_least_one=True)
                if page.letters:
                    return await self._forwarder.forward(queue, page)
        return Progress(0, (await queue.request()).outbox)

    def _set_obstacle(self, queue: ChannelQueue, obstacle: str | None) -> None:
        if obstacle:
            where = f"{queue.record.name!r} in virtual host {queue.vhost.name!r}"
            self._obstacles[queue] = f"Dead letters of {where} are held up: {obstacle}"
        else:
            self._obstacles.pop(queue, None)
        self._alarms.set("dead_letters", next(iter(self._obstacles.values()), None))
