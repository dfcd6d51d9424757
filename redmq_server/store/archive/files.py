"""The archive's storage as a broker uses it: off the event loop, and with an alarm while it is slow or failing."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from redmq_server.alarms import Alarms
from redmq_server.clock import Clock
from redmq_server.store.archive.errors import ArchiveError
from redmq_server.store.archive.storage import Storage
from redmq_server.tasks import ignore_failure

T = TypeVar("T")

SLOW_SECONDS = 5.0
GIVE_UP_SECONDS = 60.0
# For each kind of work, so that writes that hang hold up no reads.
THREADS = 4
EFFECTS = {
    "write": "so backlogs stay in Redis's memory",
    "read": "so readers wait for the messages that are in it",
    "tidy": "so its space is not freed",
}


class Files:
    def __init__(self, storage: Storage, alarms: Alarms, clock: Clock) -> None:
        self.storage = storage
        self._alarms = alarms
        self._clock = clock
        self._threads = {work: ThreadPoolExecutor(THREADS, f"redmq-archive-{work}") for work in EFFECTS}
        self._troubles: dict[str, str] = {}

    async def run(self, work: str, call: Callable[[], T], *, heals: bool = True) -> T:
        """`work` is a key of `EFFECTS`. If it `heals`, its success ends that work's alarm. Raises `ArchiveError`."""
        done = asyncio.get_running_loop().run_in_executor(self._threads[work], call)
        done.add_done_callback(ignore_failure)
        try:
            if not await self._clock.wait(done, SLOW_SECONDS):
                self.trouble(work, f"has not answered for {SLOW_SECONDS:g} s")
                if not await self._clock.wait(done, GIVE_UP_SECONDS - SLOW_SECONDS):
                    raise OSError(f"no answer in {GIVE_UP_SECONDS:g} s")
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

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)
