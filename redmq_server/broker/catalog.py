"""Listings of one virtual host. A user sees the names that they have some permission for, unless they see all."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from redmq_server.auth.permissions import Permissions
from redmq_server.model.options import Options
from redmq_server.model.records import BindingRecord, ChannelRecord, ExchangeRecord, PolicyRecord
from redmq_server.model.stats import QueueStats
from redmq_server.store import keys
from redmq_server.store.browse import STATS_PAGE, measure, read_stats
from redmq_server.store.heads import read_heads
from redmq_server.store.redis import Link
from redmq_server.store.streams.log import CursorStatus, StreamLog
from redmq_server.store.timeout import RedisTimeout
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

T = TypeVar("T")


class ChannelStatus(Struct):
    record: ChannelRecord
    # The options in force, and the name of the policy that has a say in them.
    options: Options
    policy: str | None
    stats: QueueStats


class Catalog:
    """It reads this broker's copy of the topology. Call `refresh` first to be sure of other brokers' changes."""

    def __init__(
        self, link: Link, topology: Topology, timeout: RedisTimeout, vhost: Vhost, permissions: Permissions
    ) -> None:
        self._link = link
        self._topology = topology
        self._timeout = timeout
        self._permissions = permissions
        self.vhost = vhost

    async def refresh(self) -> None:
        await self._topology.sync()
        self._permissions.require_listing()

    def sees(self, name: str) -> bool:
        """Whether the user may know of the channel or exchange."""
        return self._permissions.sees(name)

    def channels(self) -> list[ChannelRecord]:
        return [self.vhost.channels[name] for name in sorted(self.vhost.channels) if self.sees(name)]

    def exchanges(self) -> list[ExchangeRecord]:
        """With the alternates that policies give them."""
        visible = [self.as_seen(exchange) for exchange in self.vhost.router.exchanges() if self.sees(exchange.name)]
        return sorted(visible, key=lambda exchange: exchange.name)

    def as_seen(self, exchange: ExchangeRecord) -> ExchangeRecord:
        """Without its alternate, if the user may not know of that."""
        if exchange.alternate is None or self.sees(exchange.alternate):
            return exchange
        if declared := exchange.declared:
            arguments = {name: value for name, value in declared.arguments.items() if name != "alternate-exchange"}
            declared = replace(declared, arguments=arguments)
        return replace(exchange, alternate=None, declared=declared)

    def policies(self, *, operator: bool = False) -> list[PolicyRecord]:
        """A user from whom names are hidden sees only the policies in force on what they do see."""
        policies = self.vhost.policies_of(operator=operator)
        if not policies or self._permissions.sees_all_policies:
            return list(policies.values())
        choose = self.vhost.operator_policy if operator else self.vhost.policy
        records: list[ChannelRecord | ExchangeRecord] = [*self.channels(), *self.exchanges()]
        return list({policy.name: policy for policy in map(choose, records) if policy}.values())

    def binding_count(self, exchange: str) -> int:
        if self._permissions.sees_everything:
            return len(self.vhost.bindings_from.get(exchange, ()))
        return sum(1 for _ in self.bindings(exchange))

    def bindings(
        self, source: str | None = None, destination: tuple[str, str] | None = None
    ) -> Iterator[BindingRecord]:
        """All, or those from one exchange, or to one kind and name. The order is that of their making."""
        if destination:
            groups = [self.vhost.bindings_to.get(destination, {})]
        elif source is not None:
            groups = [self.vhost.bindings_from.get(source, {})]
        else:
            groups = list(self.vhost.bindings_from.values())
        for group in groups:
            for binding in list(group.values()):
                wanted = not binding.owner and source in (None, binding.exchange)
                if wanted and self._permissions.sees_binding(binding.exchange, binding.key, binding.destination):
                    yield binding

    async def status(self, records: Sequence[ChannelRecord]) -> list[ChannelStatus]:
        """What these channels hold, across all brokers."""
        vhost, found = self.vhost, []
        for at in range(0, len(records), STATS_PAGE):
            page = records[at : at + STATS_PAGE]
            counting = read_stats(self._link, [keys.tag(vhost.name, record.name) for record in page])
            for record, stats in zip(page, await self._timeout.run(counting), strict=True):
                policy = vhost.policy(record)
                found.append(ChannelStatus(record, vhost.options(record), policy.name if policy else None, stats))
        return found

    async def cursors(self, record: ChannelRecord) -> list[CursorStatus]:
        """A stream's, by name."""
        return await self._timeout.run(StreamLog(self._link, None, record).cursors())

    async def heads(self, records: Sequence[ChannelRecord]) -> list[bytes]:
        """Each channel's oldest ready element with an empty body, or no bytes at all."""
        return await self._by_pages(read_heads, records)

    async def memory(self, records: Sequence[ChannelRecord]) -> list[int]:
        """The bytes of Redis's memory that each channel's messages take."""
        return await self._by_pages(measure, records)

    async def _by_pages(
        self, read: Callable[[Link, list[bytes]], Coroutine[Any, Any, list[T]]], records: Sequence[ChannelRecord]
    ) -> list[T]:
        found: list[T] = []
        for at in range(0, len(records), STATS_PAGE):
            tags = [keys.tag(record.vhost, record.name) for record in records[at : at + STATS_PAGE]]
            found += await self._timeout.run(read(self._link, tags))
        return found


MakeCatalog = Callable[[Vhost, Permissions], Catalog]
