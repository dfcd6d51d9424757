"""Who a session is for."""

from collections.abc import Mapping
from typing import NamedTuple

from redmq_client.protocol.errors import AccessDenied
from redmq_server.auth.logins import GUEST
from redmq_server.model.records import UserRecord
from redmq_server.topology.vhost import Vhost


def has_old_password(logged_in: UserRecord, users: Mapping[str, UserRecord]) -> bool:
    current = users.get(logged_in.name)
    return current is None or current.password_hash != logged_in.password_hash


def require_same_password(logged_in: UserRecord, users: Mapping[str, UserRecord]) -> None:
    if has_old_password(logged_in, users):
        raise AccessDenied(f"the password of user {logged_in.name!r} has changed; log in again")


class Login(NamedTuple):
    node: str
    id: str
    # As it was when its password was checked.
    user: UserRecord
    vhost: Vhost
    # A native client's own id, the same when it reconnects.
    client: str | None
    time: float

    def require_access(self) -> None:
        name = self.user.name
        current = self.vhost.users.get(name)
        if current is None or name not in self.vhost.grants or (name == GUEST and not current.password_hash):
            raise AccessDenied(f"user {name!r} no longer has access to {self.vhost.name!r}")
