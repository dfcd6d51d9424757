"""The archive's storage as a broker uses it: off the event loop, and with an alarm while it is slow or failing."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from redmq_server.alarms import Alarms
from redmq_server.clock import Clock
from redmq_server.store.archive.errors import ArchiveError
from redmq_server.store.archive.storage import Storage
from redmq_server.tasks import ignore_failure

T = TypeVar("T")

# A call raises the alarm after this long, and is given up after so many times that.
SLOW_SECONDS, GIVE_UP_TIMES = 5.0, 12
# For each kind of work, so that writes that hang hold up no reads.
THREADS = 4
EFFECTS = {
    "start": "so it cannot become the group's",
    "write": "so backlogs stay in Redis's memory",
    "read": "so readers wait for the messages that are in it",
    "tidy": "so it can be neither checked nor tidied",
    "keep": "so its files are kept for now, in case newer data of this Redis needs them",
}


class Files:
    def __init__(self, storage: Storage, alarms: Alarms, clock: Clock) -> None:
        self.storage = storage
        self._alarms = alarms
        self._clock = clock
        self._threads = {work: asyncio.Semaphore(THREADS) for work in EFFECTS}
        self._troubles: dict[str, str] = {}

    async def run(self, work: str, call: Callable[[], T], *, heals: bool = True, slow: float = SLOW_SECONDS) -> T:
        """`work` is a key of `EFFECTS`. If it `heals`, its success ends that work's alarm. Raises `ArchiveError`."""
        done = asyncio.ensure_future(self._in_thread(self._threads[work], call))
        done.add_done_callback(ignore_failure)
        try:
            if not await self._clock.wait(done, slow):
                self.trouble(work, f"has not answered for {slow:g} s")
                if not await self._clock.wait(done, slow * (GIVE_UP_TIMES - 1)):
                    raise OSError(f"no answer in {slow * GIVE_UP_TIMES:g} s")
            result = done.result()
        except OSError as error:
            raise self.trouble(work, f"has failed ({error})") from None
        finally:
            done.cancel()
        if heals:
            self.recover(work)
        return result

    def trouble(self, work: str, what: str) -> ArchiveError:
        text = f"archive at {self.storage.description} {what}, {EFFECTS[work]}"
        self._troubles[work] = f"The {text}"
        self._alarms.set("archive", f"The {text}")
        return ArchiveError(f"the {text}")

    def recover(self, work: str) -> None:
        """That kind of work has succeeded, or is no longer wanted."""
        if self._troubles.pop(work, None):
            self._alarms.set("archive", next(iter(self._troubles.values()), None))

    async def _in_thread(self, threads: asyncio.Semaphore, call: Callable[[], T]) -> T:
        """A thread of its own, since Python waits at its exit for those of a pool, even one that hangs on a share."""

        def run() -> None:
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

        await threads.acquire()
        outcome = Future[T]()
        ended = asyncio.wrap_future(outcome)
        ended.add_done_callback(ignore_failure)
        ended.add_done_callback(lambda _: threads.release())
        threading.Thread(target=run, name="redmq-archive", daemon=True).start()
        return await asyncio.shield(ended)
