"""Setting and deleting policies. A policymaker may, where they have a grant, but not operator policies."""

from redmq_client.protocol.errors import AccessDenied
from redmq_server.auth.tags import POLICYMAKER, is_administrator, is_policymaker
from redmq_server.broker.admin.editor import Editor
from redmq_server.model.arguments import check_policy_keys
from redmq_server.model.records import PolicyRecord
from redmq_server.topology.sync import Check, unchecked


class Policies:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._cache = editor.cache

    async def put(self, record: PolicyRecord, *, check: Check = unchecked) -> bool:
        """Returns whether it replaced one."""

        def make() -> PolicyRecord:
            check(self._cache.find(record))
            check_policy_keys(record.definition, operator=record.operator)
            return record

        return await self._editor.put(make, lambda: self.require_right(record.vhost, operator=record.operator))

    async def delete(self, vhost: str, name: str, *, operator: bool = False, check: Check = unchecked) -> None:
        await self._editor.remove(
            lambda: [self._cache.vhost(vhost).policies_of(operator=operator).get(name)],
            f"{'operator policy' if operator else 'policy'} {name!r} in virtual host {vhost!r}",
            lambda: self.require_right(vhost, operator=operator),
            check,
        )

    def require_right(self, vhost: str, *, operator: bool) -> None:
        name, user = self._editor.user, self._editor.account
        if operator or is_administrator(user):
            self._editor.require_administrator()
        elif not is_policymaker(user):
            raise AccessDenied(f"user {name!r} is not an administrator, and lacks the tag {POLICYMAKER}")
        elif name not in self._cache.vhost_or_blank(vhost).grants:
            raise AccessDenied(f"user {name!r} has no access to virtual host {vhost!r}")
