"""The link to a real Redis: it repeats each call, wherever its keys now live, until it is answered."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from redmq_client.protocol.errors import Unavailable
from redmq_server.clock import Clock
from redmq_server.store.redis.base import Command, Link, Memory, OnMessage, ScriptCall, SlotMoving, Subscriber
from redmq_server.store.redis.capacity import Capacity
from redmq_server.store.redis.clients import PluginClients
from redmq_server.store.redis.connection import Dropped, LinkError, parse_info
from redmq_server.store.redis.deployment import Deployment
from redmq_server.store.redis.monitor import Monitor
from redmq_server.store.redis.pipeline import UNREADABLE, NoMulti, commands_of, refusal, replies_to
from redmq_server.store.redis.primary import Primary
from redmq_server.store.redis.sizes import SizeProbe
from redmq_server.store.redis.slots import key_slot
from redmq_server.store.redis.subscriber import RemoteSubscriber

log = logging.getLogger(__name__)

BACKOFF_SECONDS = (0, 0.005, 0.02, 0.05, 0.1, 0.25)
# Refusals that are part of a healthy Redis's work, unless they last.
ROUTINE = ("NOSCRIPT", "MOVED", "ASK", "TRYAGAIN", "EXECABORT")
MOVING = ("ASK", "TRYAGAIN")
SETTINGS_SECONDS = 1.0
# After a restart or a failover, the subscribers that are alive may take this long to find their way back.
RESUBSCRIBE_SECONDS = 10.0


class RemoteLink(Link):
    def __init__(self, deployment: Deployment, monitor: Monitor, clock: Clock) -> None:
        self.sharded = deployment.url.kind == "cluster"
        self.database = deployment.url.database
        self.description = str(deployment.url)
        self._deployment = deployment
        self._monitor = monitor
        self._clock = clock
        self._capacity = Capacity(deployment.servers, clock)
        self._sizes = SizeProbe(deployment.url, clock)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._held_up: set[str] = set()
        self._clients = PluginClients(deployment.url)
        self._tasks = [asyncio.create_task(deployment.watch()), asyncio.create_task(self._watch_settings())]
        self._closed = False
        self._publish_settings()

    @property
    def reachable(self) -> bool:
        return not self._held_up

    def slot(self, key: bytes) -> int:
        return key_slot(key) if self.sharded else 0

    def shard(self, slot: int) -> Hashable:
        return self._deployment.shard(slot)

    def attempt(self, calls: Sequence[ScriptCall], lane: str, done: Callable[[list[Any] | None], None]) -> bool:
        commands: list[Command] = []
        connection = None
        for call in calls:
            try:
                primary, call = self._deployment.place(call)
            except LinkError:
                return False
            own = primary.ready(lane)
            if own is None or (connection or own) is not own:
                return False
            connection = own
            commands += commands_of(call, own.scripts)

        def answered(replies: list[Any] | LinkError) -> None:
            if isinstance(replies, LinkError):
                self._deployment.doubt()
                done(None)
                return
            answers = replies_to(calls, replies)
            done(answers if set(map(type, answers)) == {list} else None)

        if connection:
            connection.start(commands, answered)
        return connection is not None

    async def run(
        self, calls: Sequence[ScriptCall], *, lane: str, durable: bool = True, wait_for_moves: bool = True
    ) -> list[Any]:
        replies: list[Any] = [None] * len(calls)
        unanswered = dict(enumerate(calls))
        async with self._turns[lane]:
            problem = await self._attempt(unanswered, replies, lane, durable, wait_for_moves)
            if unanswered:
                await self._repeat(unanswered, replies, lane, durable, wait_for_moves, problem)
        return replies

    async def _repeat(
        self,
        unanswered: dict[int, ScriptCall],
        replies: list[Any],
        lane: str,
        durable: bool,
        wait_for_moves: bool,
        problem: str,
    ) -> None:
        pauses = list(BACKOFF_SECONDS)
        try:
            while unanswered:
                if not (self._closed or (pauses and problem.startswith(ROUTINE))):
                    if not self._held_up:
                        log.warning("Waiting for Redis: %s", problem)
                    self._held_up.add(lane)
                await self._clock.sleep(pauses.pop(0) if pauses else BACKOFF_SECONDS[-1])
                problem = await self._attempt(unanswered, replies, lane, durable, wait_for_moves)
            if self._held_up == {lane}:
                log.info("Redis is back")
        finally:
            self._held_up.discard(lane)

    async def _attempt(
        self, unanswered: dict[int, ScriptCall], replies: list[Any], lane: str, durable: bool, wait_for_moves: bool
    ) -> str:
        """Move what Redis answers from `unanswered` to `replies`, and return why anything is left."""
        if self._closed:
            raise Unavailable("the link to Redis is closed")
        shares: dict[Primary, dict[int, ScriptCall]] = {}
        try:
            for index, call in unanswered.items():
                primary, call = self._deployment.place(call)
                shares.setdefault(primary, {})[index] = call
        except LinkError as error:
            self._deployment.doubt()
            return str(error)

        async def attempt_on(primary: Primary) -> str:
            share, problem = shares[primary], ""
            try:
                answers = await primary.attempt(list(share.values()), lane, durable)
            except LinkError as error:
                self._deployment.doubt()
                if isinstance(error, Dropped):
                    await self._fail_oversized(primary, share, unanswered, replies)
                return str(error)
            for index, answer in zip(share, answers, strict=True):
                if isinstance(answer, NoMulti) and (instead := unanswered[index].without_multi):
                    unanswered[index], problem = instead(), f"EXECABORT {answer}"
                elif (code := refusal(answer)) in MOVING and not wait_for_moves:
                    primary.refused(lane, code)
                    replies[index] = SlotMoving()
                    del unanswered[index]
                elif code:
                    problem = f"{answer} (from {primary.address})"
                    primary.refused(lane, code)
                    self._deployment.refused(code, str(answer))
                    if code == UNREADABLE:
                        await self._fail_oversized(primary, {index: share[index]}, unanswered, replies)
                else:
                    replies[index] = answer
                    del unanswered[index]
            return problem

        # Awaited directly, a lone primary costs no task and so no extra turn of the event loop.
        if len(shares) == 1:
            return await attempt_on(primary)
        return next(filter(None, await asyncio.gather(*map(attempt_on, shares))), "")

    async def _fail_oversized(
        self, primary: Primary, share: dict[int, ScriptCall], unanswered: dict[int, ScriptCall], replies: list[Any]
    ) -> None:
        """Answer each call that Redis hangs up on for its size, since no repeat would fare better."""
        for index, call in share.items():
            if instead := call.before and call.without_multi:
                unanswered[index] = instead()
            elif error := await self._sizes.refusal(primary.address, call.args):
                await self._monitor.look()
                await self._sizes.learn(primary.address, call.args, self._monitor.max_argument_bytes)
                self._publish_settings()
                replies[index] = error
                del unanswered[index]

    async def _watch_settings(self) -> None:
        while True:
            await self._clock.sleep(SETTINGS_SECONDS)
            try:
                await self._monitor.look()
            except Exception:
                log.exception("Cannot check the settings of Redis")
            self._publish_settings()

    def _publish_settings(self) -> None:
        self.unsafe = self._monitor.unsafe
        self.max_argument_bytes = min(filter(None, [self._monitor.max_argument_bytes, self._sizes.limit]), default=None)
        self.max_pubsub_bytes = self._monitor.max_pubsub_bytes

    async def memory(self) -> Memory | None:
        return await self._capacity.fullest(list(self._deployment.primaries))

    async def count_subscribers(self, name: bytes, connected_ago: float = math.inf) -> int | None:
        # Each server counts only its own connections, and a subscriber may linger on one that is now a replica.
        deployment = self._deployment
        questions = ("PUBSUB", "NUMSUB", name), ("INFO", "server"), ("INFO", "replication")
        answers = await deployment.servers.ask(deployment.addresses, *questions)
        doubtful = min(connected_ago, RESUBSCRIBE_SECONDS)
        if self._clock.monotonic() - deployment.changed_at < doubtful:
            return None
        counts = {}
        for address in answers.keys() | deployment.primaries.keys():
            count, server, replication = answers.get(address, (None, None, None))
            info = parse_info(server) | parse_info(replication)
            uptime = int(info.get("uptime_in_seconds", RESUBSCRIBE_SECONDS))
            restarted = uptime < doubtful - 1 and self._monitor.restarted(address, info)
            if address in deployment.primaries and (
                restarted or info.get("role") == "slave" or type(count) is not list
            ):
                return None
            if isinstance(count, list):
                # By id, because one server may be known under two addresses.
                counts[info.get("run_id", address)] = count[1]
        return sum(counts.values())

    def subscriber(self, on_message: OnMessage, on_reconnect: Callable[[], None]) -> Subscriber:
        subscriber = RemoteSubscriber(
            self._deployment, self._clock, f"subscriber {len(self._tasks)}", on_message, on_reconnect
        )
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
        self._deployment.close()
        await self._clients.close()
