"""Setting and clearing the limits on virtual hosts and users."""

from typing import Literal

from redmq_server.broker.admin.editor import Editor
from redmq_server.model.records import LimitRecord
from redmq_server.topology.validation import limit_record

Holder = Literal["vhost", "user"]


class LimitSettings:
    """`whose` names the virtual host or the user. A negative value is no limit."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._cache = editor.cache

    async def set(self, holder: Holder, whose: str, name: str, value: int) -> bool:
        """Returns whether it replaced one."""
        return await self._editor.put(lambda: limit_record(holder, whose, name, value))

    async def clear(self, holder: Holder, whose: str, name: str) -> None:
        def find() -> list[LimitRecord | None]:
            if holder == "vhost":
                return [self._cache.vhost(whose).limits.get(name)]
            return [self._cache.user_limits.get(whose, {}).get(name)]

        await self._editor.remove(find, f"limit {name!r} on {'user' if holder == 'user' else 'virtual host'} {whose!r}")
