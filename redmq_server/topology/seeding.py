"""What a broker puts into a Redis that has no topology."""

from msgspec.structs import replace

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.auth.logins import GUEST, Logins
from redmq_server.auth.tags import ADMINISTRATOR, check_can_sign_in
from redmq_server.model.errors import StartupError
from redmq_server.model.records import Change, GrantRecord, NoGuestRecord, Record, UserRecord, VhostRecord
from redmq_server.topology.sync import Topology

DEFAULT_VHOST = "/"


class Seeder:
    def __init__(self, topology: Topology, logins: Logins, administrator: tuple[str, str] | None) -> None:
        self._topology = topology
        self._cache = topology.cache
        self._logins = logins
        self._administrator = administrator

    async def seed(self) -> None:
        """Add `/` and `guest` once only, so that they can be deleted, and the administrator if there is none."""
        await self._topology.sync()
        if self._administrator == (GUEST, GUEST):
            raise StartupError("the first administrator cannot be guest with the password guest; choose another")
        if self._administrator:
            await self._add_first([VhostRecord(DEFAULT_VHOST), NoGuestRecord()])
        elif not self._topology.version:
            guest = UserRecord(GUEST, await self._logins.hash_password(GUEST), tags=(ADMINISTRATOR,))
            await self._add_first([VhostRecord(DEFAULT_VHOST), guest, _all_of(DEFAULT_VHOST, GUEST)])
        await self._add_administrator()
        await self._shut_out_guest()

    async def seed_again(self) -> None:
        """Redis may have been emptied. `guest` is left out, now and at any later start, in case it was deleted."""
        await self._add_first([VhostRecord(DEFAULT_VHOST)])
        await self._add_administrator()
        await self._shut_out_guest()

    async def _shut_out_guest(self) -> None:
        """Stored, so that it holds on brokers that were given no administrator. A changed password stays."""
        if not self._administrator:
            return
        guest = self._cache.users.get(GUEST)
        exposed = guest if guest and await self._logins.has_password(guest, GUEST) else None

        def decide() -> Change | None:
            records: list[Record] = [] if self._cache.refuses_guest else [NoGuestRecord()]
            if exposed and self._cache.users.get(GUEST) == exposed:
                records.append(replace(exposed, password_hash=""))
            return Change(put=records) if records else None

        await self._topology.change(decide)

    async def _add_first(self, records: list[Record]) -> None:
        await self._topology.change(lambda: None if self._topology.version else Change(put=[*records]), patient=True)

    async def _add_administrator(self) -> None:
        if not (self._administrator and self._lacks_administrator()):
            return
        try:
            name = check_name(self._administrator[0], "user name")
            user = UserRecord(name, await self._logins.hash_password(self._administrator[1]), tags=(ADMINISTRATOR,))
            check_can_sign_in(user)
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
