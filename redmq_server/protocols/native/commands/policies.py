"""Policies, and the limits on virtual hosts and users."""

from collections.abc import Mapping, Sequence

from redmq_server.model.records import PolicyRecord
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.access import Administrative, admin_of
from redmq_server.protocols.native.commands.inspection import to_json
from redmq_server.protocols.native.resp import OK, Status
from redmq_server.protocols.rabbitmq.entries import OperatorPolicyEntry, PolicyEntry
from redmq_server.protocols.rabbitmq.exporting import policy_fields


def read_policy(connection: ClientState, name: str, pattern: str, definition: str, rest: Sequence[str]) -> PolicyRecord:
    given = words.options(rest, "vhost", "applyto", "priority", "operator")
    entry = (OperatorPolicyEntry if words.flag(given, "operator") else PolicyEntry)(
        name=name,
        pattern=pattern,
        definition=words.json_object(definition, "policy's keys", connection.broker.limits.max_header_bytes),
        apply_to=given.get("applyto", "all"),
        priority=words.number(given.get("priority", "0"), "priority", int, 2**31 - 1, -(2**31)),
    )
    return entry.record(_vhost(connection, given))


class policies(Administrative):
    """POLICIES [VHOST name]"""

    async def run(self, connection: ClientState, *rest: str) -> str:
        vhost, admin = _vhost(connection, words.options(rest, "vhost")), admin_of(connection)
        await admin.refresh()
        catalog = admin.catalog(vhost)
        records = [*catalog.policies(), *catalog.policies(operator=True)]
        return to_json([policy_fields(each) | {"operator": each.operator} for each in records]).decode()


class setpolicy(Administrative):
    """SETPOLICY name pattern definition [VHOST name] [APPLYTO kind] [PRIORITY number] [OPERATOR 0|1]"""

    async def run(self, connection: ClientState, name: str, pattern: str, definition: str, *rest: str) -> Status:
        await admin_of(connection).policies.put(read_policy(connection, name, pattern, definition, rest))
        return OK


class delpolicy(Administrative):
    """DELPOLICY name [VHOST name] [OPERATOR 0|1]"""

    async def run(self, connection: ClientState, name: str, *rest: str) -> Status:
        given = words.options(rest, "vhost", "operator")
        operator = words.flag(given, "operator")
        await admin_of(connection).policies.delete(_vhost(connection, given), name, operator=operator)
        return OK


class setlimit(Administrative):
    """SETLIMIT VHOST|USER name limit value"""

    async def run(self, connection: ClientState, holder: str, name: str, limit: str, value: str) -> Status:
        most = words.number(value, "limit", int, 2**31 - 1, -1)
        await admin_of(connection).limits.set(words.choice(holder, "first word", "vhost", "user"), name, limit, most)
        return OK


class dellimit(Administrative):
    """DELLIMIT VHOST|USER name limit"""

    async def run(self, connection: ClientState, holder: str, name: str, limit: str) -> Status:
        await admin_of(connection).limits.clear(words.choice(holder, "first word", "vhost", "user"), name, limit)
        return OK


def _vhost(connection: ClientState, given: Mapping[str, str]) -> str:
    return given.get("vhost", connection.vhost)


COMMANDS = (policies, setpolicy, delpolicy, setlimit, dellimit)
