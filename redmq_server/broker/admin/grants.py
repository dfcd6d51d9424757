"""Giving and taking permissions, and the topic permissions that narrow them."""

from redmq_server.broker.admin.editor import Editor
from redmq_server.model.records import GrantRecord, Record, TopicGrantRecord
from redmq_server.topology.sync import Check, unchecked


class Grants:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._cache = editor.cache

    async def put(self, record: GrantRecord | TopicGrantRecord, *, check: Check = unchecked) -> bool:
        """Returns whether it replaced one."""

        def make() -> Record:
            check(self._cache.find(record))
            return record

        return await self._editor.put(make)

    async def revoke(self, vhost: str, user: str, *, check: Check = unchecked) -> None:
        await self._editor.remove(
            lambda: [self._cache.vhost(vhost).grants.get(user)],
            f"grant of user {user!r} in virtual host {vhost!r}",
            check=check,
        )

    async def revoke_topics(
        self, vhost: str, user: str, exchange: str | None = None, *, check: Check = unchecked
    ) -> None:
        """With no `exchange`, all of the user's in the virtual host."""

        def find() -> list[TopicGrantRecord]:
            grants = self._cache.vhost(vhost).topic_grants.get(user, {})
            return [grant for grant in grants.values() if exchange in (None, grant.exchange)]

        place = "" if exchange is None else f" for exchange {exchange!r}"
        await self._editor.remove(
            find, f"topic permission of user {user!r}{place} in virtual host {vhost!r}", check=check
        )
