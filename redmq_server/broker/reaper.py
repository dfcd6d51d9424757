"""Deleting channels: on request, when abandoned, and when their connection has gone."""

import asyncio
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from redmq_client.protocol.errors import NotFound, Unavailable
from redmq_server.broker.mailbox import Mailbox
from redmq_server.model.options import Options
from redmq_server.model.records import BindingRecord, Change, ChannelRecord, GraveRecord
from redmq_server.store import keys
from redmq_server.store.commit import Place
from redmq_server.store.plan import Hand, Result, Step, encode_options
from redmq_server.tasks import new_future, resolve
from redmq_server.topology.removal import removal
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

GRAVES_PER_PASS = 1000
READERS_PER_WIPE = 1000


class Wipe:
    """Removes a deleted channel's keys. It goes through the commit loop, so no earlier send can land after it."""

    def __init__(self, broker: "Broker", vhost: str, name: str, born: int) -> None:
        self._commits = broker.commits
        self._born = born
        self._readers: list[str] = []
        self.place = Place(broker.link, keys.tag(vhost, name))
        self.done: asyncio.Future[Any] = new_future()
        self._commits.include(self)

    def plan(self) -> Step:
        hands = [Hand(reader, 0, 0) for reader in self._readers[:READERS_PER_WIPE]]
        return Step(self._born, encode_options(Options()), "", 0, 0, hands=hands or None, wipe=True)

    def finish(self, result: Result) -> None:
        self._readers = result.readers
        if self._readers:
            self._commits.include(self)
        else:
            resolve([self.done], Unavailable(f"Redis refused a deletion: {result.error}") if result.error else None)


class Reaper:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._orphans: set[tuple[str, str, str]] = set()

    async def delete(self, mailbox: Mailbox, still_wanted: Callable[[Result], bool]) -> int:
        """Delete the channel if `still_wanted` says so of its present state. Returns how many messages it had."""
        broker, vhost = self._broker, mailbox.vhost
        result = await broker.patience.wait(mailbox.request())
        if not still_wanted(result):
            return 0
        if result.outbox:
            await broker.patience.wait(broker.dead_letters.forward(mailbox))
        decided = mailbox.record
        await broker.topology.change(
            lambda: (
                None if mailbox.deleted or mailbox.record.owner != decided.owner else removal(vhost, [mailbox.record])
            )
        )
        if mailbox.deleted:
            await broker.patience.wait(Wipe(broker, vhost.name, decided.name, decided.born).done)
        return result.ready + result.delayed

    async def delete_abandoned(self, mailbox: Mailbox) -> None:
        await self._delete_quietly(mailbox, lambda result: result.abandoned)

    async def release(self, vhost: Vhost, record: ChannelRecord | BindingRecord) -> None:
        """Remove a private channel or a tap, unless it has gone or a new connection has taken it over."""
        if isinstance(record, BindingRecord):
            await self._broker.topology.change(lambda: removal(vhost, [record]) if vhost.has_binding(record) else None)
            return
        await self._broker.topology.sync()
        if (current := vhost.channels.get(record.name)) and current.owner == record.owner:
            mailbox = self._broker.mailboxes.open(vhost, record.name)
            await self._delete_quietly(mailbox, lambda _: mailbox.record.owner == record.owner)

    def release_orphan(self, vhost: Vhost, record: ChannelRecord | BindingRecord) -> None:
        """Its connection has gone. Release it once its client has had its time to come back."""
        if record.owner:
            name = record.name if isinstance(record, ChannelRecord) else record.destination
            if (orphan := (vhost.name, name, record.owner.session)) not in self._orphans:
                self._orphans.add(orphan)
                self._broker.tasks.spawn(self._release_later(vhost, record, orphan, record.owner.grace))

    async def wipe(self, graves: list[GraveRecord]) -> None:
        await asyncio.gather(*(Wipe(self._broker, grave.vhost, grave.name, grave.born).done for grave in graves))

    async def clear_graves(self) -> None:
        standing = self._broker.registry.graves
        while graves := list(itertools.islice(standing.values(), GRAVES_PER_PASS)):
            await self.wipe(graves)

            def decide() -> Change | None:
                wiped = [grave for grave in graves if standing.get((grave.vhost, grave.name)) == grave]
                return Change(remove=[*wiped]) if wiped else None

            await self._broker.topology.change(decide)
            if len(graves) < GRAVES_PER_PASS:
                return

    async def _delete_quietly(self, mailbox: Mailbox, still_wanted: Callable[[Result], bool]) -> None:
        try:
            await self.delete(mailbox, still_wanted)
        except NotFound:
            return

    async def _release_later(
        self, vhost: Vhost, record: ChannelRecord | BindingRecord, orphan: tuple[str, str, str], grace: float
    ) -> None:
        try:
            await asyncio.sleep(grace)
            await self.release(vhost, record)
        finally:
            self._orphans.discard(orphan)
