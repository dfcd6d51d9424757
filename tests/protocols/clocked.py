"""A broker on loopback in a thread of this process, whose sockets are timed by a clock that the test moves."""

import asyncio
import contextlib
import threading
from concurrent.futures import Future

from twisted.internet.asyncioreactor import AsyncioSelectorReactor

from redmq_server.broker import Broker
from redmq_server.clock import AdjustableClock, Clock
from redmq_server.model.limits import Limits
from redmq_server.protocols import amqp, http, native
from redmq_server.routing import load_plugins
from redmq_server.store.redis import in_memory

# Far longer than any test, so only the test's clock can bring it about.
LOGIN_SECONDS = 300


class ClockedBroker:
    def __enter__(self):
        started = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        self._thread.start()
        self.port, self.amqp_port, self.http_port = started.result(30)
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(30)

    def advance(self, seconds):
        async def advance():
            # Let the broker first see what has been written to it.
            for _ in range(10):
                await asyncio.sleep(0)
            self._clock.advance(seconds)

        asyncio.run_coroutine_threadsafe(advance(), self._loop).result(30)

    async def _serve(self, started):
        self._loop, self._clock, self._stopping = asyncio.get_running_loop(), AdjustableClock(), asyncio.Event()
        plugins, limits = (
            load_plugins([], extra=native.COMMANDS),
            Limits(login_seconds=LOGIN_SECONDS, wait_seconds=3600),
        )
        broker = Broker(in_memory(), plugins, limits, clock=self._clock, message_clock=Clock())
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(broker.link.close)
            await broker.start()
            stack.push_async_callback(broker.stop)
            reactor = AsyncioSelectorReactor(self._loop)
            stack.callback(reactor.waker.connectionLost, None)
            stack.callback(reactor.removeReader, reactor.waker)
            stack.callback(reactor.disconnectAll)
            factories = native.factory(broker), amqp.factory(broker), http.factory(broker, ())
            started.set_result([reactor.listenTCP(0, each, interface="127.0.0.1").getHost().port for each in factories])
            await self._stopping.wait()
