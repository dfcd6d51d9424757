"""Setting and clearing the limits on virtual hosts and users."""

from collections.abc import Mapping
from typing import Literal

from redmq_server.broker.admin.editor import Editor
from redmq_server.model.records import Change, LimitRecord
from redmq_server.topology.sync import Check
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
            return [self._limits(holder, whose).get(name)]

        await self._editor.remove(find, f"limit {name!r} on {'user' if holder == 'user' else 'virtual host'} {whose!r}")

    async def edit(self, holder: Holder, whose: str, values: Mapping[str, int | None], check: Check) -> None:
        """Set some and clear those that are None, all or none. `check` sees all the limits that there were."""

        def decide() -> Change | None:
            check(old := self._limits(holder, whose))
            records = {name: limit_record(holder, whose, name, value or 0) for name, value in values.items()}
            put = self._editor.placing([records[name] for name, value in values.items() if value is not None]).put
            remove = [old[name] for name, value in values.items() if value is None and name in old]
            return Change(put=put, remove=[*remove]) if put or remove else None

        await self._editor.change(decide)

    def _limits(self, holder: Holder, whose: str) -> Mapping[str, LimitRecord]:
        if holder == "vhost":
            return self._cache.vhost(whose).limits
        return self._cache.user_limits.get(self._cache.user(whose).name, {})
