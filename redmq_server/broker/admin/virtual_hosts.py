"""Adding, changing and deleting virtual hosts."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from redmq_server.auth.tags import clean_tags
from redmq_server.broker.admin.editor import SERVER, Editor
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.model.records import Change, GrantRecord, VhostRecord
from redmq_server.topology.cache import in_order
from redmq_server.topology.sync import Check, unchecked


class VirtualHosts:
    def __init__(self, editor: Editor, deleter: Deleter) -> None:
        self._editor = editor
        self._cache = editor.cache
        self._deleter = deleter

    async def put(
        self,
        name: str,
        *,
        description: str | None = None,
        tags: Sequence[str] | None = None,
        default_queue_type: str | None = None,
        check: Check = unchecked,
    ) -> bool:
        """Add it, or change what is given. Returns whether it existed.

        Whoever adds one is granted all of it, as in RabbitMQ's management API.
        """
        given: dict[str, Any] = {
            "description": description,
            "tags": None if tags is None else clean_tags(tags),
            "default_queue_type": default_queue_type,
        }
        changes = {field: value for field, value in given.items() if value is not None}
        old = None

        def decide() -> Change | None:
            nonlocal old
            old = self._cache.vhosts.get(name)
            check(old.record if old else None)
            if old is None:
                user = self._editor.user
                grants = [] if user == SERVER else [GrantRecord(name, user, ".*", ".*", ".*")]
                return self._editor.placing([VhostRecord(name, **changes), *grants])
            new = replace(old.record, **changes)
            return None if new == old.record else self._editor.placing([new])

        await self._editor.change(decide)
        return old is not None

    async def delete(self, name: str, *, check: Check = unchecked) -> None:
        def decide() -> Change:
            check((vhost := self._cache.vhost(name)).record)
            return Change(remove=in_order([*vhost.records()], reverse=True))

        await self._editor.change(decide)
        await self._deleter.clear_tombstones()
