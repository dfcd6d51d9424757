"""Making, changing, removing and listing the schedules of one virtual host, for one user."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import AccessDenied, Invalid, LimitReached, NotFound
from redmq_client.protocol.names import join_address
from redmq_server.auth.permissions import Permissions
from redmq_server.auth.tags import is_administrator, sees_all
from redmq_server.broker.publish.validation import ValidatedSends
from redmq_server.broker.schedules.state import State, send_of
from redmq_server.model.limits import Limits
from redmq_server.model.records import Change, ScheduleRecord
from redmq_server.model.schedules import MAX_SCHEDULES, ScheduleInfo, check_schedule
from redmq_server.store import schedules as store
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.timeout import RedisTimeout
from redmq_server.topology.sync import Check, Topology, unchecked
from redmq_server.topology.vhost import Vhost


class Schedules:
    def __init__(
        self,
        link: Link,
        topology: Topology,
        limits: Limits,
        timeout: RedisTimeout,
        redis_clock: RedisClock,
        user: str,
        vhost: Vhost,
    ) -> None:
        self._link = link
        self._topology = topology
        self._limits = limits
        self._timeout = timeout
        self._redis_clock = redis_clock
        self._user = user
        self._vhost = vhost

    async def put(
        self,
        name: str,
        send: Send,
        cron: str | None = None,
        every: float | None = None,
        timezone: str = "UTC",
        check: Check = unchecked,
    ) -> ScheduleInfo:
        """Create or replace it. With the same timing as before, its next tick stays where it was."""
        message = (send.exchange, send.key, send.body, send.kind, bytes(send.headers))
        record = self._checked(ScheduleRecord(self._vhost.name, name, self._user, *message, cron, every, timezone))
        if (extras := send.extras) and (extras.delay or extras.at or extras.ttl or extras.priority or extras.group):
            raise Invalid("a schedule's message can have a body and headers, but no other options of a send")
        # This clears any state that a schedule of that name left, if its broker died as it was removed.
        await self._swap(record)
        return await self._store(name, lambda _: record, check)

    async def edit(self, name: str, changes: Mapping[str, Any], check: Check) -> ScheduleInfo:
        """Change some fields of its record. It goes on sending with its own user's rights."""

        def make(old: ScheduleRecord | None) -> ScheduleRecord:
            if old is None:
                raise NotFound(f"no schedule {name!r} in virtual host {self._vhost.name!r}")
            return self._checked(replace(old, **changes))

        return await self._store(name, make, check)

    async def remove(self, name: str, check: Check = unchecked) -> bool:
        """Returns whether there was such a schedule."""
        found: ScheduleRecord | None = None

        def decide() -> Change | None:
            nonlocal found
            self._topology.cache.require_current(self._vhost)
            if (found := self._own(name)) is None:
                return None
            check(found)
            return Change(remove=[found])

        await self._topology.change(decide)
        if found:
            await self._swap(found)
        return found is not None

    async def find(self, name: str | None = None) -> dict[ScheduleRecord, ScheduleInfo]:
        """The user's own, unless they see all. With a `name`, only that one."""
        await self._topology.sync()
        everyones = sees_all(self._vhost.users.get(self._user))
        named = [record for _, record in sorted(self._vhost.schedules.items()) if name in (None, record.name)]
        records = [record for record in named if everyones or record.user == self._user]
        found: dict[ScheduleRecord, ScheduleInfo] = {}
        for at in range(0, len(records), store.PAGE):
            states = await self._timeout.run(store.read(self._link, page := records[at : at + store.PAGE]))
            found |= {r: self._info(r, stored) for r, stored in zip(page, states, strict=True) if stored is not None}
        return found

    def may_change(self, record: ScheduleRecord) -> bool:
        return record.user == self._user or is_administrator(self._vhost.users.get(self._user))

    def _checked(self, record: ScheduleRecord) -> ScheduleRecord:
        check_schedule(record, self._limits)
        return replace(record, every=None if record.every is None else float(record.every))

    async def _store(
        self, name: str, make: Callable[[ScheduleRecord | None], ScheduleRecord], check: Check
    ) -> ScheduleInfo:
        vhost = self._vhost
        record: ScheduleRecord | None = None

        def decide() -> Change | None:
            nonlocal record
            self._topology.cache.require_current(vhost)
            check(old := self._own(name))
            record = make(old)
            permissions = Permissions(record.user, vhost)
            if refusals := ValidatedSends([send_of(record, 0)], vhost, permissions, self._limits).refusals:
                raise refusals[0]
            vhost.router.require_exchange(record.exchange)
            if old is None and len(vhost.schedules) >= MAX_SCHEDULES:
                raise LimitReached(f"virtual host {vhost.name!r} has {MAX_SCHEDULES:,} schedules, which is the limit")
            return None if old == record else Change(put=[record])

        await self._topology.change(decide)
        assert record
        # Its first tick is fixed before the caller is answered, so it is not missed if every broker then stops.
        stored = await self._swap(record)
        if stored is not None and (state := self._state(record, stored).encode()) != stored:
            stored = await self._swap(record, stored, state)
        if stored is None:
            raise NotFound(f"the schedule {name!r} was removed as it was being made")
        return self._info(record, stored)

    def _own(self, name: str) -> ScheduleRecord | None:
        record = self._vhost.schedules.get(name)
        if record and not self.may_change(record):
            raise AccessDenied(f"the schedule {name!r} is another user's, so only an administrator can change it")
        return record

    async def _swap(self, record: ScheduleRecord, seen: bytes = b"", new: bytes = b"") -> bytes | None:
        return await self._timeout.run(store.swap(self._link, record, seen, new))

    def _state(self, record: ScheduleRecord, stored: bytes) -> State:
        return State.of(record, stored, self._redis_clock.now() / 1000)

    def _info(self, record: ScheduleRecord, stored: bytes) -> ScheduleInfo:
        state, address = self._state(record, stored), join_address(record.exchange, record.key)
        definition = (record.name, record.vhost, address, record.cron, record.every, record.timezone, record.user)
        return ScheduleInfo(*definition, state.due, state.last, state.ticks, state.error)
