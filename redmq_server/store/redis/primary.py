"""One primary: a connection for each lane, and one attempt at a batch of calls."""

import re
from collections.abc import Sequence
from typing import Any

from redmq_server.clock import Clock
from redmq_server.store.redis.base import Command, ScriptCall
from redmq_server.store.redis.connection import Connection, LinkError, dial
from redmq_server.store.redis.pipeline import UNREADABLE, NoMulti, commands_of, refusal, replies_to
from redmq_server.store.redis.replicas import Replicas
from redmq_server.store.redis.replication import INFO, Replication
from redmq_server.store.redis.slots import absent_key
from redmq_server.store.redis.torn_log import TornLogGuard
from redmq_server.store.redis.url import Address, RedisUrl

# WAITAOF covers only what its own connection wrote, and a repeated call may write nothing. See also `NUDGE`.
TOUCH = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"
SYNC_MILLISECONDS = 3000
# After this, a lane that waits for a rewrite counts as held up, and tries again.
REWRITE_SECONDS = 1.0


class Primary:
    def __init__(self, address: Address, url: RedisUrl, replicas: Replicas, clock: Clock) -> None:
        self.address = address
        self.replicas = replicas
        # Whether it or a replica may answer before it has synced, so that each durable attempt must ask for that.
        self.needs_waitaof = False
        self.torn_log = TornLogGuard(clock)
        self._clock = clock
        self._url = url
        self._connections: dict[str, Connection] = {}
        self._identities: dict[str, tuple[bytes, bytes]] = {}
        self._retired = False
        self._has_multi = True

    def ready(self, lane: str) -> Connection | None:
        """The lane's connection, if it is open and any call's reply on it is durable as it stands."""
        connection = self._connections.get(lane)
        waits = self.needs_waitaof or (self._url.wait_for_replicas and self.replicas.possible)
        return connection if connection and connection.open and self._has_multi and not waits else None

    async def attempt(self, calls: Sequence[ScriptCall], lane: str, durable: bool) -> list[Any]:
        """Make each call once, in one round trip."""
        connection = self._connections.get(lane)
        if connection is None or not connection.open:
            connection = await self.connect(lane)
        if not self._has_multi and any(call.before for call in calls):
            others = iter(
                await self.attempt(rest, lane, durable) if (rest := [c for c in calls if not c.before]) else ()
            )
            return [NoMulti("this user may not run MULTI") if call.before else next(others) for call in calls]
        commands = [command for call in calls for command in commands_of(call, connection.scripts)]
        replicated = self._url.wait_for_replicas and self.replicas.possible
        if not (durable and (replicated or self.needs_waitaof)):
            return replies_to(calls, await connection.send(commands))

        spare_key = absent_key(calls[0].keys[0] if calls[0].keys else b"sync")
        replies = await connection.send(commands + self.replicas.commands(spare_key) if replicated else commands)
        answers = replies_to(calls, replies)
        if not all(map(refusal, answers)):
            try:
                holders = await self.replicas.secure(connection, *replies[len(commands) :]) if replicated else 0
                if self.needs_waitaof:
                    await self._sync(connection, spare_key, holders)
            except LinkError:
                # The host's name may lead to the new primary by now.
                connection.close()
                raise
        return answers

    async def _sync(self, connection: Connection, spare_key: bytes, replicas: int) -> None:
        commands: list[Command] = [("EVAL", TOUCH, 1, spare_key), ("WAITAOF", 1, replicas, SYNC_MILLISECONDS)]
        touched, synced = await connection.send(commands)
        if not (touched == 1 and isinstance(synced, list) and synced[0] and synced[1] >= replicas):
            raise LinkError(
                f"{self.address}: it or a replica has not synced a write to disk (WAITAOF said {synced}); "
                "each needs `appendonly yes` and `appendfsync always`"
            )

    async def connect(self, lane: str) -> Connection:
        """Replace the lane's connection."""
        connection = await dial(self.address, self._url.tls, self._url.login, self._clock, self._url.database)
        commands: list[Command] = [INFO, ("CLIENT", "INFO"), ("MULTI",), ("EXEC",)]
        if identity := self._identities.get(lane):
            # A call that we gave up on may still be on its way, and must not take effect after later ones.
            commands.append(("CLIENT", "KILL", "ID", identity[0], "ADDR", identity[1]))
        try:
            info, client, _, executed, *_ = await connection.send(commands)
            # Where MULTI is forbidden, Redis would run the commands behind it one by one.
            self._has_multi = executed == []
            is_primary = Replication.parse(info).primary
            if is_primary and not await self.torn_log.wait(connection, REWRITE_SECONDS):
                raise LinkError(f"{self.address}: it is loading or rewriting its append-only file after a start")
            if self._retired or not is_primary:
                raise LinkError(f"{self.address}: it is not the primary")
        except BaseException:
            connection.close()
            raise
        if isinstance(client, bytes) and (match := re.match(rb"id=(\d+) addr=(\S+)", client)):
            self._identities[lane] = match[1], match[2]
        self._connections[lane] = connection
        return connection

    def refused(self, lane: str, code: str) -> None:
        """Prepare the lane for the next attempt."""
        connection = self._connections[lane]
        # Whatever the refusal, it may have met the call that carried a script's source.
        connection.scripts.clear()
        if code in ("READONLY", "MASTERDOWN", "NOAUTH", UNREADABLE):
            connection.close()

    def retire(self) -> None:
        """Fail whatever is waiting on this server, so that it goes to the new primary at once."""
        self._retired = True
        for connection in self._connections.values():
            connection.close("it is no longer the primary")
