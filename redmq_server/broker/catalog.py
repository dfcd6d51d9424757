"""Listings of one virtual host. A user sees the names that they have some permission for, unless they see all."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from redmq_server.auth.permissions import Rights, sees_all
from redmq_server.model.options import Options
from redmq_server.model.records import BindingRecord, ChannelRecord, ExchangeRecord
from redmq_server.store import keys
from redmq_server.store.browse import CENSUS_PAGE, Census, take_census
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker


class ChannelStatus(Struct):
    record: ChannelRecord
    # The options in force, and the name of the policy that has a say in them.
    options: Options
    policy: str | None
    census: Census


class Catalog:
    """It reads this broker's copy of the topology. Call `refresh` first to be sure of other brokers' changes."""

    def __init__(self, broker: "Broker", user: str, vhost: Vhost, rights: Rights | None = None) -> None:
        self._broker = broker
        self._user = user
        self._rights = rights or Rights(user, vhost)
        self.vhost = vhost

    async def refresh(self) -> None:
        await self._broker.topology.sync()

    def sees(self, name: str) -> bool:
        """Whether the user may know of the channel or exchange."""
        return sees_all(self._broker.registry.users.get(self._user)) or self._rights.knows(name)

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
        broker, vhost, found = self._broker, self.vhost, []
        for at in range(0, len(records), CENSUS_PAGE):
            page = records[at : at + CENSUS_PAGE]
            counting = take_census(broker.link, [keys.tag(vhost.name, record.name) for record in page])
            for record, census in zip(page, await broker.patience.wait(broker.tasks.spawn(counting)), strict=True):
                policy = vhost.policy(record)
                found.append(ChannelStatus(record, vhost.options(record), policy.name if policy else None, census))
        return found
