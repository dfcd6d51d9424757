"""What a broker puts into a new Redis."""

from typing import TYPE_CHECKING

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.auth.logins import GUEST
from redmq_server.auth.permissions import ADMINISTRATOR
from redmq_server.model.errors import StartupError
from redmq_server.model.records import Change, GrantRecord, Record, UserRecord, VhostRecord

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

DEFAULT_VHOST = "/"


async def seed(broker: "Broker", administrator: tuple[str, str] | None) -> None:
    """Add `/` and `guest` once only, so that they can be deleted, and `administrator` if there is none but guest."""
    await broker.topology.sync()
    registry = broker.registry

    def is_new() -> bool:
        return not broker.topology.version

    def lacks_administrator() -> bool:
        return not any(ADMINISTRATOR in user.tags and user.name != GUEST for user in registry.users.values())

    if is_new():
        guest = UserRecord(GUEST, await broker.logins.hash_password(GUEST), tags=(ADMINISTRATOR,))
        records: list[Record] = [VhostRecord(DEFAULT_VHOST), guest, _all_of(DEFAULT_VHOST, GUEST)]
        await broker.topology.change(lambda: Change(put=[*records]) if is_new() else None)
    if administrator and lacks_administrator():
        try:
            name = check_name(administrator[0], "user name")
            user = UserRecord(name, await broker.logins.hash_password(administrator[1]), tags=(ADMINISTRATOR,))
        except Invalid as error:
            raise StartupError(f"cannot add the first administrator: {error}") from None

        def decide() -> Change | None:
            grants = [_all_of(vhost, name) for vhost in registry.vhosts]
            return Change(put=[user, *grants]) if lacks_administrator() else None

        await broker.topology.change(decide)


def _all_of(vhost: str, user: str) -> GrantRecord:
    return GrantRecord(vhost, user, ".*", ".*", ".*")
