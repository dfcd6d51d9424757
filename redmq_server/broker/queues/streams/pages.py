"""The pages of streams that a broker has in memory. Its readers share them, and each is fetched once."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Coroutine
from operator import attrgetter
from typing import Any

from redmq_server.store.streams.log import Page, Segment, StreamLog, seek_in
from redmq_server.tasks import Tasks

CACHE_BYTES = 48 * 2**20
# What Python adds to a page and to each of its elements.
PAGE_OVERHEAD, ELEMENT_OVERHEAD = 1024, 48
# Fetches under way. The archive has places of its own, so that one that stalls delays no reader of recent messages.
FROM_REDIS, FROM_ARCHIVE = 32, 8

_first = attrgetter("first")


class PageBudget:
    """What all streams together may keep and fetch. The page that was used longest ago goes first."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[list[Page], Page, int]] = {}
        self._size = 0
        self.from_redis, self.from_archive = asyncio.Semaphore(FROM_REDIS), asyncio.Semaphore(FROM_ARCHIVE)

    def add(self, pages: list[Page], page: Page) -> None:
        """Put `page` among one stream's `pages`, which are in order, in place of those that start within it."""
        at = bisect_left(pages, page.first, key=_first)
        self.remove(pages, at, bisect_left(pages, page.stop, key=_first))
        size = sum(map(len, page.elements)) + ELEMENT_OVERHEAD * len(page.elements) + PAGE_OVERHEAD
        pages.insert(at, page)
        self._kept[id(page)], self._size = (pages, page, size), self._size + size
        while self._size > CACHE_BYTES and len(self._kept) > 1:
            others, oldest, _ = next(iter(self._kept.values()))
            at = bisect_left(others, oldest.first, key=_first)
            self.remove(others, at, at + 1)

    def use(self, page: Page) -> None:
        self._kept[id(page)] = self._kept.pop(id(page))

    def remove(self, pages: list[Page], start: int, stop: int) -> None:
        for page in pages[start:stop]:
            self._size -= self._kept.pop(id(page))[2]
        del pages[start:stop]


class Pages:
    """Those of one stream."""

    def __init__(self, log: StreamLog, budget: PageBudget, tasks: Tasks) -> None:
        self._log = log
        self._budget = budget
        self._tasks = tasks
        self._pages: list[Page] = []
        self._fetching: dict[int | Segment, asyncio.Task[Page]] = {}
        # The offsets of the oldest message and of the next, as of the last commit.
        self.first = self.end = 0
        # Whether the stream has readers here, for whom pages are worth keeping.
        self.wanted = False

    def find(self, offset: int) -> Page | None:
        if offset < self.first:
            return Page(offset, self.first, [])
        at = bisect_right(self._pages, offset, key=_first)
        if not at or self._pages[at - 1].stop <= offset:
            return None
        self._budget.use(page := self._pages[at - 1])
        return page

    def fetch(self, offset: int) -> asyncio.Task[Page]:
        """The page with an offset below `end`. Others may be waiting for the same task, so never cancel it."""
        return self._fetching.get(offset) or self._start(offset, self._fetch(offset))

    async def get(self, offset: int) -> Page:
        page = self.find(offset)
        return await asyncio.shield(self.fetch(offset)) if page is None else page

    async def seek(self, time: int) -> int:
        """The offset of the first message that was stored at `time` or later."""
        offset, in_segment = await self._log.seek(time)
        return max(offset, seek_in(await asyncio.shield(self.fetch(offset)), time)) if in_segment else offset

    def add(self, page: Page) -> None:
        if self.wanted and page.elements:
            self._budget.add(self._pages, page)

    def forget(self, below: float) -> None:
        """No reader needs the messages before this offset."""
        count = 0
        while count < len(self._pages) and self._pages[count].stop <= below:
            count += 1
        self._budget.remove(self._pages, 0, count)

    def _start(self, what: int | Segment, fetching: Coroutine[Any, Any, Page]) -> asyncio.Task[Page]:
        task = self._fetching[what] = self._tasks.spawn(fetching)
        task.add_done_callback(lambda _: self._fetching.pop(what))
        return task

    async def _fetch(self, offset: int) -> Page:
        async with self._budget.from_redis:
            found = await self._log.read(offset, self.end)
        if isinstance(found, Page):
            self.add(found)
            return found
        page = await asyncio.shield(self._fetching.get(found) or self._start(found, self._fetch_segment(found, offset)))
        # It was freed meanwhile, which the page says only from another reader's offset on.
        return page if page.first <= offset else await self._fetch(offset)

    async def _fetch_segment(self, segment: Segment, offset: int) -> Page:
        async with self._budget.from_archive:
            page = await self._log.read_segment(segment, offset)
        self.add(page)
        return page
