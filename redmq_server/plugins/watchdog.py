"""Stopping a plugin that holds the reactor: inline code that does not return, or a route that does not await.

A thread looks at the running call ten times a second. A regular expression keeps the interpreter from that thread,
so where the reactor is the main thread, the same look also comes as a signal, after each tenth of a second of CPU time.
"""

import contextlib
import logging
import math
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from types import FrameType, coroutine
from typing import Any

from redmq_server.clock import Clock
from redmq_server.plugins.calls import FunctionCall, PluginCall
from redmq_server.plugins.errors import Overran
from redmq_server.plugins.threads import Interrupted, interrupt

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.1
# Well within a lease, and within what clients wait for an answer.
LIMIT_SECONDS = 1.0
# A plugin that was stopped this recently is stopped at the second look.
SUSPECT_SECONDS = 60.0


class Watchdog:
    def __init__(self, seconds: float, clock: Clock) -> None:
        self._seconds = min(seconds, LIMIT_SECONDS)
        self._clock = clock
        # The call that has the reactor now, and the plugin that it is in, such as "the handler 'orders'".
        self.call: PluginCall | None = None
        self.plugin = ""
        self._watched: PluginCall | None = None
        self._since, self._looks = 0.0, 0
        self._stopped: dict[str, float] = {}
        self._looking = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._signals = False

    def start(self) -> None:
        """Call it in the reactor's thread."""
        if self._thread:
            return
        self._signals = threading.current_thread() is threading.main_thread()
        if self._signals:
            signal.signal(signal.SIGVTALRM, self._on_signal)
            signal.setitimer(signal.ITIMER_VIRTUAL, LOOK_SECONDS, LOOK_SECONDS)
        self._thread = threading.Thread(target=self._watch, args=[threading.get_ident()], name="watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._signals:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def suspects(self, plugin: str) -> bool:
        return self._clock.monotonic() - self._stopped.get(plugin, -math.inf) < SUSPECT_SECONDS

    def forgive(self) -> None:
        self._stopped.clear()

    def run(self, plugin: str, function: Callable[[], Any]) -> Any:
        """The result of one inline call. Raises what it raises, or `Overran`."""
        self.plugin, self.call = plugin, (call := FunctionCall(function))
        with contextlib.suppress(Interrupted):
            call.run()
        self.call = None
        if call.error is not None:
            raise call.error
        return call.result

    @coroutine
    def run_async(self, plugin: str, work: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Await `work`, and watch each stretch of it from one wait to the next."""
        step = partial(work.send, None)
        while True:
            try:
                # Many calls that loop would otherwise be stopped one after another, in a single turn of the reactor.
                while plugin in self._stopped and self._clock.monotonic() - self._stopped[plugin] < LOOK_SECONDS:
                    yield from self._clock.sleep(LOOK_SECONDS).__await__()
            except BaseException as error:
                step = partial(work.throw, error)
            try:
                awaited = self.run(plugin, step)
            except StopIteration as ending:
                return ending.value
            try:
                step = partial(work.send, (yield awaited))
            except BaseException as error:
                step = partial(work.throw, error)

    def _watch(self, reactor: int) -> None:
        while not self._closed.wait(LOOK_SECONDS):
            if (
                (call := self.call)
                and self._look(call, lambda: sys._current_frames().get(reactor))
                and call is self.call
            ):
                if self._signals:
                    # Unlike the other way, it also ends a wait in a system call.
                    signal.pthread_kill(reactor, signal.SIGVTALRM)
                else:
                    interrupt(reactor)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        call = self.call
        survived = call is not None and isinstance(call.error, Overran)
        if call and self._look(call, lambda: frame):
            if survived:
                _interrupt_next_line(frame)
            raise Interrupted

    def _look(self, call: PluginCall, frame: Callable[[], FrameType | None]) -> bool:
        """Whether the call is overdue. The thread and the signal take turns, and neither may wait for the other."""
        if not self._looking.acquire(blocking=False):
            return False
        try:
            return self._is_overdue(call, frame)
        finally:
            self._looking.release()

    def _is_overdue(self, call: PluginCall, frame: Callable[[], FrameType | None]) -> bool:
        now, plugin = self._clock.monotonic(), self.plugin
        if call is not self._watched:
            self._watched, self._since, self._looks = call, now, 0
        if isinstance(call.error, Overran):
            return True
        self._looks += 1
        limit = min(LOOK_SECONDS, self._seconds) if self.suspects(plugin) else self._seconds
        # The looks count too, so that a process that was frozen as a whole blames no plugin.
        if now - self._since < limit or self._looks <= limit / LOOK_SECONDS / 2:
            return False
        call.error = error = Overran(limit, frame())
        self._stopped[plugin] = now
        log.error("%s %s:\n%s", plugin, error, error.stack.rstrip())
        return True


def _interrupt_next_line(frame: FrameType | None) -> None:
    """For code that swallows every exception: the next line that it runs is its `except`, which cannot catch one."""

    def trace(_: FrameType, event: str, __: object) -> Any:
        if event == "line":
            raise Interrupted
        return trace

    while frame and not frame.f_globals.get("__name__", "").startswith("redmq_server."):
        frame.f_trace, frame = trace, frame.f_back
    # Frames are traced only while there is a global function too. This one ends that at the next call.
    sys.settrace(lambda *_: sys.settrace(None))
