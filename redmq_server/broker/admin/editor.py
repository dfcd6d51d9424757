"""Changing the topology in a user's name. Their right to do so is checked in the same step as each write."""

from collections.abc import Callable, Iterable, Sequence

from redmq_client.protocol.errors import AccessDenied, Conflict, NotFound
from redmq_server.auth.tags import ADMINISTRATOR, can_administer, is_administrator
from redmq_server.model.limits import Limits
from redmq_server.model.records import Change, Record, UserRecord
from redmq_server.topology.sync import Check, Decide, Topology, unchecked
from redmq_server.topology.validation import place_records

# The name under which the server itself administers, as it does at start-up. It is not UTF-8, so no user can have it.
SERVER = "\ud800server"
_SERVER_ACCOUNT = UserRecord(SERVER, "", tags=(ADMINISTRATOR,))

# Raises unless the user may make the change.
Authorize = Callable[[], None]


class Editor:
    """A change takes an administrator, unless it is given its own `authorize`."""

    def __init__(self, topology: Topology, limits: Limits, user: str) -> None:
        self._topology = topology
        self._limits = limits
        self.cache = topology.cache
        self.user = user

    @property
    def account(self) -> UserRecord | None:
        return _SERVER_ACCOUNT if self.user == SERVER else self.cache.users.get(self.user)

    def require_administrator(self) -> None:
        if not is_administrator(self.account):
            raise AccessDenied(f"user {self.user!r} is not an administrator")

    async def refresh_as_administrator(self) -> None:
        await self._topology.sync()
        self.require_administrator()

    async def change(self, decide: Decide, authorize: Authorize | None = None) -> None:
        def authorized() -> Change | None:
            (authorize or self.require_administrator)()
            return decide()

        await self._topology.change(authorized)

    async def put(self, make: Callable[[], Record], authorize: Authorize | None = None) -> bool:
        """Store the record that `make` gives at that moment. Returns whether it took the place of one."""
        old = None

        def decide() -> Change | None:
            nonlocal old
            old = self.cache.find(record := make())
            return None if old == record else self.placing([record])

        await self.change(decide, authorize)
        return old is not None

    async def remove(
        self,
        find: Callable[[], Iterable[Record | None]],
        what: str,
        authorize: Authorize | None = None,
        check: Check = unchecked,
    ) -> None:
        """Remove the records that `find` gives. `what` names them if there are none."""

        def decide() -> Change:
            if not (records := [record for record in find() if record]):
                raise NotFound(f"no {what}")
            for record in records:
                check(record)
            return Change(remove=records)

        await self.change(decide, authorize)

    def placing(self, records: Sequence[Record]) -> Change:
        """The change that stores `records`. Raises if it may not be made."""
        if users := [record for record in records if isinstance(record, UserRecord)]:
            self.require_an_administrator_left(users)
        return Change(put=place_records(self.cache, self._limits, list(records)))

    def require_an_administrator_left(self, changed: Sequence[UserRecord]) -> None:
        before = self.cache.users
        after = before | {user.name: user for user in changed}
        if any(map(can_administer, after.values())):
            return
        # An earlier release allowed a sole administrator whose name the console cannot take.
        had_one = any(map(can_administer, before.values()))
        if had_one or not any(is_administrator(user) and user.password_hash for user in after.values()):
            raise Conflict("that would leave no administrator who can log in; add another first")
