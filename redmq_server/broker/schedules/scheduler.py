"""Waking for each schedule when it is due. Every broker does, and a broker with no schedules does nothing here."""

import asyncio
import logging
import math

from redmq_client.protocol.errors import Full, Unavailable
from redmq_server.broker.schedules.state import STEP_SECONDS
from redmq_server.broker.schedules.ticks import Ticker
from redmq_server.clock import Clock
from redmq_server.model.records import ScheduleRecord
from redmq_server.tasks import Tasks, new_future, resolve
from redmq_server.topology.cache import TopologyCache

log = logging.getLogger(__name__)

MAX_TICKS_AT_ONCE = 256
RETRY_SECONDS = 1.0
AFTER_FAULT_SECONDS = 30.0
# A timer counts seconds, and a tick is at a time on Redis's clock, which may be set meanwhile.
LONGEST_SLEEP_SECONDS = 60.0


class _Watch:
    def __init__(self) -> None:
        # When it next has work. That is in the past while it is at work.
        self.wake = -math.inf
        self.changed = new_future()


class Scheduler:
    def __init__(self, ticker: Ticker, cache: TopologyCache, tasks: Tasks, clock: Clock) -> None:
        self._ticker = ticker
        self._cache = cache
        self._tasks = tasks
        self._clock = clock
        self._watches: dict[tuple[str, str], _Watch] = {}
        self._slots = asyncio.Semaphore(MAX_TICKS_AT_ONCE)
        self._rested = asyncio.Event()

    def start(self) -> None:
        self._cache.schedule_changed.connect(self._on_change)
        for vhost in self._cache.vhosts.values():
            for record in vhost.schedules.values():
                self._on_change(record)

    async def settle(self) -> float | None:
        """Wait until every tick that is due has been sent. Returns the seconds until the next, if there is one."""
        now = self._ticker.now()
        while (wake := min((watch.wake for watch in self._watches.values()), default=math.inf)) <= now:
            self._rested.clear()
            await self._rested.wait()
        return None if wake == math.inf else max(0, wake - self._ticker.now())

    def _on_change(self, record: ScheduleRecord) -> None:
        if watch := self._watches.get((record.vhost, record.name)):
            watch.wake = -math.inf
            resolve([watch.changed], None)
        else:
            self._watches[record.vhost, record.name] = watch = _Watch()
            self._tasks.spawn(self._keep(record, watch))

    async def _keep(self, like: ScheduleRecord, watch: _Watch) -> None:
        while True:
            watch.changed, now = new_future(), self._ticker.now()
            wake = await self._step(like)
            if watch.changed.done():
                continue
            self._rested.set()
            if wake is None:
                del self._watches[like.vhost, like.name]
                return
            watch.wake = wake
            # It also wakes when the clock has been set back, since the tick may then be much too far off.
            while not watch.changed.done() and now - STEP_SECONDS < (now := self._ticker.now()) < wake:
                await self._clock.wait(watch.changed, min(wake - now, LONGEST_SLEEP_SECONDS))

    async def _step(self, like: ScheduleRecord) -> float | None:
        try:
            async with self._slots:
                return await self._ticker.step(like)
        except (Full, Unavailable):
            # The broker's alarms say what is wrong with Redis.
            return self._ticker.now() + RETRY_SECONDS
        except Exception:
            log.exception("The schedule %r in %r could not be run by this broker", like.name, like.vhost)
            return self._ticker.now() + AFTER_FAULT_SECONDS
