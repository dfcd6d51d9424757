"""Listings of one virtual host. A user sees the names that they have some permission for, unless they see all."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from redmq_server.auth.permissions import Permissions, sees_all
from redmq_server.model.options import Options
from redmq_server.model.records import BindingRecord, ChannelRecord, ExchangeRecord
from redmq_server.model.stats import QueueStats
from redmq_server.store import keys
from redmq_server.store.browse import STATS_PAGE, read_stats
from redmq_server.store.redis import Link
from redmq_server.store.timeout import RedisTimeout
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost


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

    def sees(self, name: str) -> bool:
        """Whether the user may know of the channel or exchange."""
        return sees_all(self._topology.cache.users.get(self._permissions.user)) or self._permissions.knows(name)

    def channels(self) -> list[ChannelRecord]:
        return [self.vhost.channels[name] for name in sorted(self.vhost.channels) if self.sees(name)]

    def exchanges(self) -> list[ExchangeRecord]:
        """With the alternates that policies give them."""
        visible = [exchange for exchange in self.vhost.router.exchanges() if self.sees(exchange.name)]
        return sorted(visible, key=lambda exchange: exchange.name)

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
                if wanted and self.sees(binding.exchange) and self.sees(binding.destination):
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


MakeCatalog = Callable[[Vhost, Permissions], Catalog]
