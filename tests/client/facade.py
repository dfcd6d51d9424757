"""A blocking face on AsyncClient, so that one suite tests both clients."""

import asyncio
import inspect
import threading

from redmq_client import AsyncChannel, AsyncClient, AsyncListener, AsyncMessage, AsyncStream
from redmq_client.async_client import AsyncLoop


class LoopThread:
    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def call(self, function, /, *args, **kwargs):
        async def run():
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return self.wrap(asyncio.run_coroutine_threadsafe(run(), self.loop).result())

    def wrap(self, value):
        wrapped = isinstance(value, AsyncClient | AsyncChannel | AsyncListener | AsyncMessage | AsyncLoop | AsyncStream)
        return Facade(self, value) if wrapped or inspect.isasyncgen(value) else value


class Facade:
    def __init__(self, thread, target):
        self._thread = thread
        self._target = target

    def __repr__(self):
        return repr(self._target)

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return (lambda *args, **kwargs: self._thread.call(value, *args, **kwargs)) if callable(value) else value

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._thread.call(self._target.__aexit__, *exception)

    def __iter__(self):
        iterator = aiter(self._target)
        try:
            while (message := self._thread.call(anext, iterator, None)) is not None:
                yield message
        finally:
            self._thread.call(iterator.aclose)

    def consume(self, callback, **options):
        def threaded(message):
            return asyncio.to_thread(callback, self._thread.wrap(message))

        self._thread.call(self._target.consume, threaded, **options)
