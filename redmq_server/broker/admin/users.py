"""Adding, changing and deleting users."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from redmq_client.protocol.errors import Conflict
from redmq_server.auth.logins import Logins
from redmq_server.auth.tags import check_can_sign_in, clean_tags
from redmq_server.broker.admin.editor import Editor
from redmq_server.broker.sessions import Sessions
from redmq_server.model.records import Change, UserRecord
from redmq_server.topology.sync import Check, unchecked


class Users:
    def __init__(self, editor: Editor, logins: Logins, sessions: Sessions) -> None:
        self._editor = editor
        self._cache = editor.cache
        self._logins = logins
        self._sessions = sessions

    async def hash_password(self, password: str) -> str:
        self._editor.require_administrator()
        return await self._logins.hash_password(password)

    async def has_password(self, user: UserRecord, password: str) -> bool:
        self._editor.require_administrator()
        return await self._logins.has_password(user, password)

    async def add(self, name: str, password: str, tags: Sequence[str] = ()) -> None:
        await self._editor.refresh_as_administrator()
        record = UserRecord(name, await self._logins.hash_password(password), tags=clean_tags(tags))

        def decide(old: UserRecord | None) -> UserRecord:
            if old:
                raise Conflict(f"user {name!r} exists already")
            return record

        await self.put(name, decide)

    async def put(self, name: str, decide: Callable[[UserRecord | None], UserRecord]) -> bool:
        """Store what `decide` makes of the user as they are at that moment. Returns whether they existed."""

        def make() -> UserRecord:
            new = decide(old := self._cache.users.get(name))
            check_can_sign_in(new, old)
            return new

        return await self._editor.put(make)

    async def set_tags(self, name: str, tags: Sequence[str]) -> None:
        await self.put(name, lambda _: replace(self._cache.user(name), tags=clean_tags(tags)))

    async def set_password(self, name: str, password: str) -> None:
        """For anyone, with their own, unless they were imported: RabbitMQ leaves that to administrators."""
        is_own = name == self._editor.user and not self._cache.user(name).imported
        if not is_own:
            await self._editor.refresh_as_administrator()
        hashed = await self._logins.hash_password(password)
        await self._editor.change(
            lambda: Change(put=[replace(self._cache.user(name), password_hash=hashed, hashing="argon2")]),
            (lambda: None) if is_own else None,
        )

    async def find_old_logins(self, name: str, *, close: bool, spare: str = "") -> int:
        """For anyone, with their own: count the connections that used an earlier password, and perhaps close them."""
        if name != self._editor.user:
            self._editor.require_administrator()
        return await self._sessions.find_old_logins(name, close=close, spare=spare)

    async def delete(self, name: str, *, check: Check = unchecked) -> None:
        def decide() -> Change:
            user, vhosts = self._cache.user(name), self._cache.vhosts.values()
            check(user)
            self._editor.require_an_administrator_left([replace(user, tags=())])
            grants = [vhost.grants[name] for vhost in vhosts if name in vhost.grants]
            topics = [each for vhost in vhosts for each in vhost.topic_grants.get(name, {}).values()]
            return Change(remove=[*grants, *topics, *self._cache.user_limits.get(name, {}).values(), user])

        await self._editor.change(decide)
