"""A link to fakeredis, for the in-memory broker. It runs the same scripts, on the event loop."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Any

from redmq_server.clock import Clock
from redmq_server.store.redis.base import Link, Memory, OnMessage, ScriptCall, Subscriber
from redmq_server.store.redis.connection import ReplyError

# What a script publishes is passed on at once. This is for what a plugin or a test publishes by itself.
POLL_SECONDS = 0.05


def in_memory(clock: Clock | None = None) -> Link:
    """Its scripts read the time from `clock`."""
    return MemoryLink(clock or Clock())


class MemorySubscriber(Subscriber):
    def __init__(self, pubsub: Any, on_message: OnMessage) -> None:
        self._pubsub = pubsub
        self._on_message = on_message
        self._poll()

    async def subscribe(self, name: bytes) -> None:
        self._pubsub.subscribe(name)

    def unsubscribe(self, name: bytes) -> None:
        self._pubsub.unsubscribe(name)

    def drain(self) -> None:
        while self._pubsub.subscribed and (message := self._pubsub.get_message()):
            if message["type"] == "message":
                asyncio.get_running_loop().call_soon(self._on_message, message["channel"], message["data"])

    def close(self) -> None:
        self._timer.cancel()
        self._pubsub.close()

    def _poll(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        self.drain()


class MemoryLink(Link):
    sharded = False
    database = 0
    description = "memory"

    def __init__(self, clock: Clock) -> None:
        import fakeredis

        self._clock = clock
        server = fakeredis.FakeServer()
        self._redis: Any = fakeredis.FakeRedis(server=server, protocol=2)
        self._blocking = fakeredis.FakeRedis(server=server)
        self._asynchronous = fakeredis.FakeAsyncRedis(server=server)
        self._subscribers: list[MemorySubscriber] = []

    @property
    def reachable(self) -> bool:
        return True

    def slot(self, key: bytes) -> int:
        return 0

    async def run(
        self, calls: Sequence[ScriptCall], *, lane: str, durable: bool = True, wait_for_moves: bool = True
    ) -> list[Any]:
        # A loop of runs must let other work in, as it does when each is a round trip. That comes first, so that the
        # clock cannot be advanced between a reply and its caller.
        await asyncio.sleep(0)
        replies = [self._call(call) for call in calls]
        for subscriber in self._subscribers:
            subscriber.drain()
        return replies

    def _call(self, call: ScriptCall) -> Any:
        from redis import ResponseError

        seconds, micros = divmod(int(self._clock.time() * 1e6), 10**6)
        source = call.script.source.replace("redis.call('TIME')", f"({{'{seconds}', '{micros}'}})")
        try:
            for command in call.before:
                self._redis.execute_command(*command)
            reply = self._redis.eval(source, len(call.keys), *call.keys, *call.args)
            return reply + [self._redis.execute_command(*command) for command in call.after] if call.after else reply
        except ResponseError as error:
            return ReplyError(str(error))

    async def memory(self) -> Memory | None:
        return None

    async def count_subscribers(self, name: bytes, connected_ago: float = math.inf) -> int | None:
        return int(self._redis.pubsub_numsub(name)[0][1])

    def subscriber(self, on_message: OnMessage, on_reconnect: Callable[[], None]) -> Subscriber:
        subscriber = MemorySubscriber(self._redis.pubsub(), on_message)
        self._subscribers.append(subscriber)
        return subscriber

    def blocking_client(self) -> Any:
        return self._blocking

    def async_client(self) -> Any:
        return self._asynchronous

    async def close(self) -> None:
        for subscriber in self._subscribers:
            subscriber.close()
        await self._asynchronous.aclose()
