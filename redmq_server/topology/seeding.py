"""What a broker puts into a Redis that has no topology."""

from collections.abc import Awaitable, Callable

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.auth.logins import GUEST
from redmq_server.auth.permissions import ADMINISTRATOR
from redmq_server.model.errors import StartupError
from redmq_server.model.records import Change, GrantRecord, Record, UserRecord, VhostRecord
from redmq_server.topology.sync import Topology

DEFAULT_VHOST = "/"


class Seeder:
    def __init__(
        self, topology: Topology, hash_password: Callable[[str], Awaitable[str]], administrator: tuple[str, str] | None
    ) -> None:
        self._topology = topology
        self._cache = topology.cache
        self._hash_password = hash_password
        self._administrator = administrator

    async def seed(self) -> None:
        """Add `/` and `guest` once only, so that they can be deleted, and the administrator if there is none."""
        await self._topology.sync()
        if not self._topology.version:
            guest = UserRecord(GUEST, await self._hash_password(GUEST), tags=(ADMINISTRATOR,))
            await self._add_first([VhostRecord(DEFAULT_VHOST), guest, _all_of(DEFAULT_VHOST, GUEST)])
        await self._add_administrator()

    async def seed_again(self) -> None:
        """Redis may have been emptied. `guest` is left out, now and at any later start, in case it was deleted."""
        await self._add_first([VhostRecord(DEFAULT_VHOST)])
        await self._add_administrator()

    async def _add_first(self, records: list[Record]) -> None:
        await self._topology.change(lambda: None if self._topology.version else Change(put=[*records]), patient=True)

    async def _add_administrator(self) -> None:
        if not (self._administrator and self._lacks_administrator()):
            return
        try:
            name = check_name(self._administrator[0], "user name")
            user = UserRecord(name, await self._hash_password(self._administrator[1]), tags=(ADMINISTRATOR,))
        except Invalid as error:
            raise StartupError(f"cannot add the first administrator: {error}") from None

        def decide() -> Change | None:
            grants = [_all_of(vhost, name) for vhost in self._cache.vhosts]
            return Change(put=[user, *grants]) if self._lacks_administrator() else None

        await self._topology.change(decide)

    def _lacks_administrator(self) -> bool:
        return not any(ADMINISTRATOR in user.tags and user.name != GUEST for user in self._cache.users.values())


def _all_of(vhost: str, user: str) -> GrantRecord:
    return GrantRecord(vhost, user, ".*", ".*", ".*")
