"""What an action would cost or break, worked out before it is done. It names only what the user may see."""

import asyncio
import copy
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from redmq_server.broker.catalog import Catalog, ChannelStatus
from redmq_server.model.arguments import check_policy_keys
from redmq_server.model.options import Given, Options, check_options_fit_kind, parse_options
from redmq_server.model.patterns import check_pattern, matches
from redmq_server.model.records import BindingRecord, ChannelRecord, ExchangeRecord, PolicyRecord, Record
from redmq_server.store.browse import STATS_PAGE
from redmq_server.topology.removal import removal
from redmq_server.topology.vhost import Vhost

# Of each kind of thing, so many are named. The counts cover all.
MAX_NAMED = 100


class ChannelCost(Struct):
    """What new options would do to one channel. Only a limit on its length gives an exact number of messages."""

    name: str
    # By option, the value in force and the one that would be.
    changes: dict[str, tuple[Any, Any]]
    at_least: int
    at_most: int
    # Whether those would become dead letters rather than be lost.
    dead_lettered: bool
    # It has no reader, and `expires` would delete it with all that it holds.
    expires: bool


class Broken(Struct):
    """Something that stays, and whose alternate, dead-letter address or address would lead nowhere."""

    kind: Literal["exchange", "channel", "schedule"]
    name: str
    needs: str


class Cost(Struct):
    # Messages that would leave their channels at once: at least so many, and at most.
    at_least: int = 0
    at_most: int = 0
    # Readers that would be cut off, and how many channels, exchanges and bindings would be deleted.
    readers: int = 0
    deleted: dict[str, int] = {}
    deleted_channels: list[str] = []
    deleted_exchanges: list[str] = []
    broken: list[Broken] = []
    # The channels whose options would change, the dearest first, and how many there are.
    changed: list[ChannelCost] = []
    changed_count: int = 0
    # For a policy: the names that it would govern, and those that its pattern matches to no effect.
    governs: list[str] = []
    ignored_by: list[str] = []


class Costs:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._vhost = catalog.vhost

    async def of_purging(self, record: ChannelRecord) -> Cost:
        [status] = await self._catalog.status([record])
        count = status.stats.ready + status.stats.delayed
        return Cost(count, count)

    async def of_deleting(self, record: ChannelRecord | ExchangeRecord | BindingRecord) -> Cost:
        change = removal(self._vhost, [record])
        cost = await self._of_removing(doomed := change.remove if change else [])
        exchanges = {each.name for each in doomed if isinstance(each, ExchangeRecord) and self._catalog.sees(each.name)}
        cost.broken = await self._broken(exchanges, record.name if isinstance(record, ChannelRecord) else None)
        return cost

    async def of_deleting_vhost(self) -> Cost:
        return await self._of_removing(list(self._vhost.records()))

    async def of_options(self, record: ChannelRecord, options: Given, unset: Collection[str]) -> Cost:
        given = {
            name: value for name, value in (record.options | options).items() if name == "stream" or name not in unset
        }
        parse_options(given)
        check_options_fit_kind(record.name, given)
        return await self._of_changing([(record, self._vhost.options(replace(record, options=given)))])

    async def of_policy(self, policy: PolicyRecord, *, deleting: bool = False) -> Cost:
        """Deleting one can cost as much, since another may then apply."""
        if not deleting:
            check_pattern(policy.pattern)
            check_policy_keys(policy.definition, operator=policy.operator)
        after = self._with_policies([policy])
        if deleting:
            del after.policies_of(operator=policy.operator)[policy.name]
        choose = after.operator_policy if policy.operator else after.policy
        records: list[ChannelRecord | ExchangeRecord] = [*self._catalog.channels(), *self._catalog.exchanges()]
        changing: list[tuple[ChannelRecord, Options]] = []
        governs: list[str] = []
        ignored_by: list[str] = []
        for at, record in enumerate(records):
            if not at % STATS_PAGE:
                await asyncio.sleep(0)
            if isinstance(record, ChannelRecord) and (options := after.options(record)) != self._vhost.options(record):
                changing.append((record, options))
            if not deleting and record.name and matches(policy.pattern, record.name):
                (governs if choose(record) is policy else ignored_by).append(record.name)
        cost = await self._of_changing(changing)
        return replace(cost, governs=governs[:MAX_NAMED], ignored_by=ignored_by[:MAX_NAMED])

    async def of_storing(self, records: Sequence[Record]) -> Cost:
        """What an import's policies and options would do to the channels that exist."""
        own = [
            each
            for each in records
            if isinstance(each, PolicyRecord | ChannelRecord) and each.vhost == self._vhost.name
        ]
        new = {each.name: each for each in own if isinstance(each, ChannelRecord)}
        after = self._with_policies([each for each in own if isinstance(each, PolicyRecord)])
        changing = []
        for at, record in enumerate(self._catalog.channels() if own else ()):
            if not at % STATS_PAGE:
                await asyncio.sleep(0)
            if (options := after.options(new.get(record.name, record))) != self._vhost.options(record):
                changing.append((record, options))
        return await self._of_changing(changing)

    def _with_policies(self, policies: Iterable[PolicyRecord]) -> Vhost:
        after = copy.copy(self._vhost)
        after.policies, after.operator_policies = dict(after.policies), dict(after.operator_policies)
        for policy in policies:
            after.policies_of(operator=policy.operator)[policy.name] = policy
        return after

    async def _of_removing(self, records: Collection[object]) -> Cost:
        sees = self._catalog.sees
        channels = [each for each in records if isinstance(each, ChannelRecord) and sees(each.name)]
        exchanges = sorted(each.name for each in records if isinstance(each, ExchangeRecord) and sees(each.name))
        bindings = sum(isinstance(each, BindingRecord) and not each.owner for each in records)
        all_stats = [status.stats for status in await self._catalog.status(channels)]
        count = sum(stats.ready + stats.in_flight + stats.delayed for stats in all_stats)
        return Cost(
            count,
            count,
            sum(stats.consumers for stats in all_stats),
            {"channels": len(channels), "exchanges": len(exchanges), "bindings": bindings},
            sorted(each.name for each in channels)[:MAX_NAMED],
            exchanges[:MAX_NAMED],
        )

    async def _broken(self, exchanges: set[str], channel: str | None) -> list[Broken]:
        """A send by way of `channel@` creates its channel again, so only the nameless exchange can miss one."""

        def missing(address: tuple[str, str | None] | None) -> str | None:
            if address and channel is not None and address == ("", channel):
                return channel
            return address[0] if address and address[0] in exchanges else None

        broken = [
            Broken("exchange", each.name, each.alternate)
            for each in self._catalog.exchanges()
            if each.alternate in exchanges and each.name not in exchanges
        ]
        for at, record in enumerate(self._catalog.channels()):
            if not at % STATS_PAGE:
                await asyncio.sleep(0)
            needs = missing(self._vhost.options(record).dead_letter_address(record.name))
            broken += [Broken("channel", record.name, needs)] if needs and record.name != channel else []
        for schedule in self._vhost.schedules.values():
            if (needs := missing((schedule.exchange, schedule.key))) and self._catalog.sees(schedule.name):
                broken.append(Broken("schedule", schedule.name, needs))
        return broken[:MAX_NAMED]

    async def _of_changing(self, changing: Iterable[tuple[ChannelRecord, Options]]) -> Cost:
        wanted = {record.name: (record, options) for record, options in changing}
        statuses = await self._catalog.status([record for record, _ in wanted.values()])
        costs = [_cost(status, wanted[status.record.name][1]) for status in statuses]
        costs = sorted((cost for cost in costs if cost.changes), key=lambda cost: (-cost.at_most, not cost.expires))
        least, most = sum(cost.at_least for cost in costs), sum(cost.at_most for cost in costs)
        return Cost(least, most, changed=costs[:MAX_NAMED], changed_count=len(costs))


def _cost(status: ChannelStatus, new: Options) -> ChannelCost:
    stats, old = status.stats, asdict(status.options)
    changes = {name: (old[name], value) for name, value in asdict(new).items() if value != old[name]}
    waiting = stats.ready + (0 if status.record.amqp else stats.delayed)
    drops = new.overflow == "drop-oldest" or new.stream
    least = most = max(0, waiting - new.max_length) if drops and new.max_length is not None else 0
    # Redis knows the bytes in all and the age of the oldest, and so only that some messages are past such a limit.
    size, age = (new.retain_bytes, new.retain) if new.stream else (new.max_bytes, new.ttl)
    if stats.ready and (
        (drops and size is not None and stats.bytes > size) or (age is not None and (stats.age or 0) >= age)
    ):
        least, most = max(least, stats.ready if age == 0 else 1), waiting
    expires = "expires" in changes and new.expires is not None and not stats.consumers
    if expires:
        most = stats.ready + stats.in_flight + stats.delayed
    kept = new.dead_letter is not False and not (new.stream or expires)
    return ChannelCost(status.record.name, changes, least, most, kept, expires)
