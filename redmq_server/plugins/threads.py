"""The threads that run one plugin's blocking calls.

A batch crosses to a thread once, however many calls it has. A *ticket* in the queue lets one thread work on a batch
for a slice of time and then goes to the back, so that connections take turns. A batch starts with one ticket, and
gets more while its calls turn out to wait rather than compute. Only the reactor's thread keeps the books.
"""

import asyncio
import ctypes
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from operator import length_hint
from queue import SimpleQueue
from time import process_time, thread_time

from redmq_client.protocol.wording import counted
from redmq_server.clock import Clock, Timer
from redmq_server.plugins.calls import PluginCall
from redmq_server.plugins.errors import PluginFault, timed_out

WORKING_THREADS = 32
# With those that are stuck in a call that ran out of time.
MAX_THREADS = 64
SLICE_SECONDS = 0.005
WATCH_SECONDS = 0.01
# Threads that use more of a core than this are computing, and more of them would only fight over the interpreter.
BUSY_SHARE = 0.25
# The reactor gives up the interpreter at each system call, and a computing thread keeps it for this long (5 ms as
# Python has it). Frequent switches cost throughput, so this applies only while a plugin computes.
SWITCH_SECONDS = 0.00005


class _Switching:
    """The interpreter's switch interval, which all pools share."""

    def __init__(self) -> None:
        self._computing: set[object] = set()
        self._usual = 0.0

    def note(self, pool: object, computing: bool) -> None:
        if computing and pool not in self._computing:
            if not self._computing:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(SWITCH_SECONDS)
            self._computing.add(pool)
        elif not computing and pool in self._computing:
            self._computing.remove(pool)
            if not self._computing:
                sys.setswitchinterval(self._usual)


_switching = _Switching()


class Interrupted(BaseException):
    """Raised within a call that ran out of time, so that an endless loop lets go of the interpreter."""


def interrupt(thread: int) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Interrupted))


class _Batch:
    def __init__(self, calls: Sequence[PluginCall]) -> None:
        self.calls = calls
        self.untaken = iter(calls)
        self.loop = asyncio.get_running_loop()
        self.finished = self.loop.create_future()
        self.tickets = 0
        self.first_undone = 0
        # Since the last look at it. `waiting` is None before the first.
        self.cpu_seconds = 0.0
        self.waiting: int | None = None

    def check(self) -> None:
        calls = self.calls
        for index in range(self.first_undone, len(calls)):
            if not calls[index].done:
                self.first_undone = index
                return
        if not self.finished.done():
            self.finished.set_result(None)


class _Worker(threading.Thread):
    """A daemon, so that a call that never returns cannot keep the process alive."""

    def __init__(self, name: str, tickets: SimpleQueue[_Batch | None], limit: float, clock: Clock) -> None:
        super().__init__(name=name, daemon=True)
        self._tickets = tickets
        self._limit = limit
        self._clock = clock
        self.batch: _Batch | None = None
        self.call: PluginCall | None = None

    def run(self) -> None:
        try:
            while self._take_turn():
                self.call = self.batch = None
        except Interrupted:
            pass

    def _take_turn(self) -> bool:
        batch = self.batch = self._tickets.get()
        if batch is None:
            return False
        monotonic = self._clock.monotonic
        limit, cpu, now = self._limit, thread_time(), monotonic()
        until = now + SLICE_SECONDS
        for call in batch.untaken:
            call.started = started = now
            self.call = call
            call.run()
            now = monotonic()
            if now - started > limit:
                # The watcher fails the call. `Interrupted` may be on its way, and must not hit another.
                return False
            call.seconds = now - started
            call.done = True
            if now > until and length_hint(batch.untaken):
                batch.cpu_seconds += thread_time() - cpu
                self._tickets.put(batch)
                return True
        # The loop may have closed while the last call ran.
        with suppress(RuntimeError):
            batch.loop.call_soon_threadsafe(batch.check)
        return True

    def interrupt(self) -> None:
        if self.is_alive():
            interrupt(self.ident or 0)


class ThreadPool:
    def __init__(self, name: str, limit: float, clock: Clock, interrupts: bool) -> None:
        self._interrupts = interrupts
        self._name = name
        self._limit = limit
        self._clock = clock
        self._queue: SimpleQueue[_Batch | None] = SimpleQueue()
        self._tickets = 0
        self._batches: set[_Batch] = set()
        self._working: list[_Worker] = []
        self._stuck: list[_Worker] = []
        self._watch: Timer | None = None
        self._closed = False

    async def run(self, calls: Sequence[PluginCall]) -> None:
        """Return once every call has a result or an error. A call's time starts when it does."""
        batch = _Batch(calls)
        self._batches.add(batch)
        try:
            self._issue(batch, 1)
            self._staff()
            if self._watch is None:
                self._watch_again()
            await batch.finished
        finally:
            self._batches.remove(batch)
            self._tickets -= batch.tickets
            # After a cancellation, the threads should find nothing left to do.
            list(batch.untaken)

    def close(self) -> None:
        self._closed = True
        _switching.note(self, False)
        for _ in self._working:
            self._queue.put(None)

    def _issue(self, batch: _Batch, tickets: int) -> None:
        batch.tickets += tickets
        self._tickets += tickets
        for _ in range(tickets):
            self._queue.put(batch)

    def _staff(self, abandoned: int = 0) -> None:
        """Start the threads that the tickets call for, or fail what waits if there can be none.

        `abandoned` threads are still in calls whose callers have gone, so they are free for no ticket.
        """
        if self._stuck:
            self._stuck = [worker for worker in self._stuck if worker.is_alive()]
        stuck = counted(len(self._stuck), "thread")
        why = f"has {stuck} stuck in calls that took over {self._limit:g} s" if self._stuck else ""
        wanted = min(self._tickets + abandoned, WORKING_THREADS, MAX_THREADS - len(self._stuck))
        while len(self._working) < wanted and not self._closed:
            worker = _Worker(self._name, self._queue, self._limit, self._clock)
            try:
                worker.start()
            except RuntimeError as error:
                why = f"has no thread to run in: {error}"
                break
            self._working.append(worker)
        if self._closed or not self._working:
            self._refuse_all("has been stopped" if self._closed else why)

    def _refuse_all(self, why: str) -> None:
        for batch in self._batches:
            for call in batch.untaken:
                call.fail(PluginFault(why))
                call.done = True
            batch.check()
        while not self._closed and not self._queue.empty():
            self._queue.get()

    def _watch_again(self) -> None:
        since, cpu = self._clock.monotonic(), process_time() - thread_time()
        self._watch = self._clock.call_later(WATCH_SECONDS, lambda: self._look(since, cpu))

    def _look(self, since: float, cpu_before: float) -> None:
        self._watch = None
        now, abandoned = self._clock.monotonic(), 0
        for worker in list(self._working):
            batch, call = worker.batch, worker.call
            if not batch or not call or call.done:
                continue
            if now - call.started > self._limit:
                call.fail(timed_out(self._limit))
                call.seconds, call.done = now - call.started, True
                if self._interrupts:
                    worker.interrupt()
                self._working.remove(worker)
                self._stuck.append(worker)
                self._queue.put(batch)
                batch.check()
            elif batch not in self._batches:
                abandoned += 1
        if not self._batches:
            _switching.note(self, False)
            return
        cpu_of_threads, busy = process_time() - thread_time() - cpu_before, BUSY_SHARE * (now - since)
        _switching.note(self, cpu_of_threads > busy and any(batch.waiting is not None for batch in self._batches))
        for batch in self._batches:
            waiting = length_hint(batch.untaken)
            # A thread reports its use only between calls, so within a long one all threads' use has to do.
            cpu = cpu_of_threads if waiting == batch.waiting else batch.cpu_seconds
            if batch.waiting is not None and waiting < len(batch.calls) and cpu < busy:
                self._issue(batch, min(3 * batch.tickets, WORKING_THREADS - batch.tickets, waiting))
            batch.waiting, batch.cpu_seconds = waiting, 0.0
        self._staff(abandoned)
        self._watch_again()
