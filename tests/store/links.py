"""Drives a `Link` from ordinary blocking tests, on an event loop in another thread."""

import asyncio
import contextlib
import queue
import threading
from concurrent.futures import wait

import pytest

from redmq_server.clock import AdjustableClock
from redmq_server.model.errors import StartupError
from redmq_server.store.redis import Script, ScriptCall, connect, in_memory
from tests.support.wait import wait_until

ECHO = Script("return ARGV")
# Safe to repeat in the way the store's scripts are: a mark travels with the data. Its third key never exists.
APPEND = Script(
    """
    if tonumber(ARGV[1]) > tonumber(redis.call('GET', KEYS[2]) or 0) then
        redis.call('RPUSH', KEYS[1], ARGV[1])
        redis.call('SET', KEYS[2], ARGV[1])
    end
    return redis.call('LLEN', KEYS[1])
    """
)


def list_key(name):
    return f"redmq:test:{{{name}}}".encode()


def append(name, number):
    key = list_key(name)
    return ScriptCall(APPEND, [key, key + b":mark", key + b":none"], [b"%d" % number])


def appended(redis, name):
    with redis.client() as client:
        return [int(each) for each in client.lrange(list_key(name), 0, -1)]


def waits(future, seconds=1):
    return not wait([future], timeout=seconds).done


def refusal(url):
    """What a broker says on refusing to start on `url`."""
    with pytest.raises(StartupError) as caught, DrivenLink(url):
        pass
    assert "\n" not in str(caught.value)
    return str(caught.value)


class DrivenLink:
    """With no URL, a link to fakeredis."""

    def __init__(self, url=None, allow_volatile=False):
        self.clock = AdjustableClock()
        self._url = url
        self._allow_volatile = allow_volatile

    def __enter__(self):
        async def serve():
            started.put((asyncio.get_running_loop(), finished := asyncio.Event()))
            await finished.wait()

        async def open_link():
            if not self._url:
                return in_memory()
            return await connect(self._url, allow_volatile=self._allow_volatile, clock=self.clock)

        started = queue.Queue()
        thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
        thread.start()
        self._loop, finished = started.get()
        with contextlib.ExitStack() as stack:
            stack.callback(thread.join)
            stack.callback(self._loop.call_soon_threadsafe, finished.set)
            self.link = self.wait(open_link())
            stack.callback(lambda: self.wait(self.link.close()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def begin(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def wait(self, coroutine):
        return self.begin(coroutine).result(60)

    def call(self, function, *arguments):
        async def on_the_loop():
            return function(*arguments)

        return self.wait(on_the_loop())

    def hurry_until(self, condition):
        """Wait for `condition` while the link's time runs fast."""
        return wait_until(lambda: condition() or self.call(self.clock.advance, 0.5))

    def start(self, *calls, lane="commit", durable=True):
        return self.begin(self.link.run(calls, lane=lane, durable=durable))

    def run(self, *calls, **options):
        return self.start(*calls, **options).result(60)

    def listen(self, name):
        """The subscriber, and a queue of each payload and of None for each reconnection."""
        heard = queue.Queue()
        subscriber = self.call(self.link.subscriber, lambda _, payload: heard.put(payload), lambda: heard.put(None))
        self.wait(subscriber.subscribe(name))
        return subscriber, heard


class Writer:
    """Appends 1, 2, 3... to each named list for as long as the `with` block lasts."""

    def __init__(self, link, *names):
        self.confirmed = 0
        self._link = link
        self._names = names
        self._writing = True

    def __enter__(self):
        self._task = self._link.begin(self._write())
        self.advance()
        return self

    def __exit__(self, kind, *exception):
        self._writing = False
        if kind is None:
            self._task.result(60)

    def advance(self):
        """Wait for some more confirms."""
        goal = self.confirmed + 20
        wait_until(lambda: self.confirmed >= goal or self._task.done(), timeout=60)

    def assert_intact(self, redis):
        for name in self._names:
            assert appended(redis, name) == list(range(1, self.confirmed + 1))

    async def _write(self):
        while self._writing:
            replies = await self._link.link.run(
                [append(name, self.confirmed + 1) for name in self._names], lane="commit"
            )
            assert replies == [self.confirmed + 1] * len(replies)
            self.confirmed += 1
            await asyncio.sleep(0.002)
