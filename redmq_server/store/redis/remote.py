"""The link to a real Redis: it repeats each call, wherever its keys now live, until it is answered."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from redmq_client.protocol.errors import Unavailable
from redmq_server.store.redis.base import Call, Link, Memory, OnMessage, Subscriber
from redmq_server.store.redis.clients import PluginClients
from redmq_server.store.redis.connection import LinkError, parse_info
from redmq_server.store.redis.primary import Primary, refusal
from redmq_server.store.redis.slots import key_slot
from redmq_server.store.redis.subscriber import RemoteSubscriber
from redmq_server.store.redis.topology import Topology

log = logging.getLogger(__name__)

BACKOFF_SECONDS = (0, 0.005, 0.02, 0.05, 0.1, 0.25)
# Refusals that are part of a healthy Redis's work, unless they last.
ROUTINE = ("NOSCRIPT", "MOVED", "ASK", "TRYAGAIN")


class RemoteLink(Link):
    def __init__(self, topology: Topology) -> None:
        self.sharded = topology.url.kind == "cluster"
        self.database = topology.url.database
        self.description = str(topology.url)
        self._topology = topology
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._held_up: set[str] = set()
        self._clients = PluginClients(topology.url)
        self._tasks = [asyncio.create_task(topology.watch())]
        self._closed = False

    @property
    def reachable(self) -> bool:
        return not self._held_up

    def slot(self, key: bytes) -> int:
        return key_slot(key) if self.sharded else 0

    async def run(self, calls: Sequence[Call], *, lane: str, durable: bool = True) -> list[Any]:
        replies: list[Any] = [None] * len(calls)
        unanswered = dict(enumerate(calls))
        async with self._turns[lane]:
            problem = await self._attempt(unanswered, replies, lane, durable)
            if unanswered:
                await self._repeat(unanswered, replies, lane, durable, problem)
        return replies

    async def _repeat(
        self, unanswered: dict[int, Call], replies: list[Any], lane: str, durable: bool, problem: str
    ) -> None:
        pauses = list(BACKOFF_SECONDS)
        try:
            while unanswered:
                if not (self._closed or (pauses and problem.startswith(ROUTINE))):
                    if not self._held_up:
                        log.warning("Waiting for Redis: %s", problem)
                    self._held_up.add(lane)
                await asyncio.sleep(pauses.pop(0) if pauses else BACKOFF_SECONDS[-1])
                problem = await self._attempt(unanswered, replies, lane, durable)
            if self._held_up == {lane}:
                log.info("Redis is back")
        finally:
            self._held_up.discard(lane)

    async def _attempt(self, unanswered: dict[int, Call], replies: list[Any], lane: str, durable: bool) -> str:
        """Move what Redis answers from `unanswered` to `replies`, and return why anything is left."""
        if self._closed:
            raise Unavailable("the link to Redis is closed")
        shares: dict[Primary, dict[int, Call]] = {}
        try:
            for index, call in unanswered.items():
                primary, call = self._topology.place(call)
                shares.setdefault(primary, {})[index] = call
        except LinkError as error:
            self._topology.doubt()
            return str(error)

        async def attempt_on(primary: Primary) -> str:
            share, problem = shares[primary], ""
            try:
                answers = await primary.attempt(list(share.values()), lane, durable)
            except LinkError as error:
                self._topology.doubt()
                return str(error)
            for index, answer in zip(share, answers, strict=True):
                if code := refusal(answer):
                    problem = f"{answer} (from {primary.address})"
                    primary.refused(lane, code)
                    self._topology.refused(code, str(answer))
                else:
                    replies[index] = answer
                    del unanswered[index]
            return problem

        # Awaited directly, a lone primary costs no task and so no extra turn of the event loop.
        if len(shares) == 1:
            return await attempt_on(primary)
        return next(filter(None, await asyncio.gather(*map(attempt_on, shares))), "")

    async def memory(self) -> Memory | None:
        servers, primaries = self._topology.servers, list(self._topology.primaries)
        answers = await servers.ask(primaries, ("INFO", "memory"))
        if not answers:
            raise Unavailable(f"Redis is away ({servers.explain(primaries)})")
        memories = []
        for [reply] in answers.values():
            info = parse_info(reply)
            if cap := int(info.get("maxmemory", 0)):
                used = int(info["used_memory"]) - int(info.get("mem_not_counted_for_evict", 0))
                memories.append(Memory(used, cap))
        return min(memories, key=lambda memory: memory.limit - memory.used, default=None)

    async def count_subscribers(self, name: bytes) -> int | None:
        primaries = list(self._topology.primaries)
        answers = await self._topology.servers.ask(primaries, ("PUBSUB", "NUMSUB", name))
        counts = [reply[1] for [reply] in answers.values() if isinstance(reply, list)]
        return sum(counts) if counts and len(counts) == len(primaries) else None

    def subscriber(self, on_message: OnMessage, on_reconnect: Callable[[], None]) -> Subscriber:
        subscriber = RemoteSubscriber(self._topology, f"subscriber {len(self._tasks)}", on_message, on_reconnect)
        self._tasks.append(asyncio.create_task(subscriber.listen()))
        return subscriber

    def blocking_client(self) -> Any:
        return self._clients.blocking()

    def async_client(self) -> Any:
        return self._clients.asynchronous()

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._topology.close()
        await self._clients.close()
