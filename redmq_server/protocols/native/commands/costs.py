"""What a command would cost or break, without running it."""

from redmq_client.protocol.errors import AccessDenied, Invalid, NotFound, UnknownExchange
from redmq_server.broker import Catalog, Cost, Costs
from redmq_server.model.records import ChannelRecord, ExchangeRecord
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.access import Administrative, admin_of
from redmq_server.protocols.native.commands.inspection import to_json
from redmq_server.protocols.native.commands.policies import read_policy

_COMMANDS = "PURGE, DELETE, DELEXCHANGE, DELVHOST, SETPOLICY, DELPOLICY or DECLARE with OPTIONS"


class cost(Administrative):
    """COST command argument [argument ...]"""

    async def run(self, connection: ClientState, command: str, name: str, *rest: str) -> str:
        if connection.has("session"):
            await connection.session.flush_settles()
        await admin_of(connection).refresh()
        return to_json(await _cost(connection, command.upper(), name, rest)).decode()


async def _cost(connection: ClientState, command: str, name: str, rest: tuple[str, ...]) -> Cost:
    admin = connection.admin
    match command, *rest:
        case ("DELVHOST",):
            admin.require_administrator()
            return await Costs(admin.catalog(name)).of_deleting_vhost()
        case "SETPOLICY", pattern, definition, *options:
            policy = read_policy(connection, name, pattern, definition, options)
            admin.policies.require_right(policy.vhost, operator=policy.operator)
            return await Costs(admin.catalog(policy.vhost)).of_policy(policy)
        case "DELPOLICY", *options:
            given = words.options(options, "vhost", "operator")
            vhost, operator = given.get("vhost", connection.vhost), words.flag(given, "operator")
            admin.policies.require_right(vhost, operator=operator)
            catalog = admin.catalog(vhost)
            if not (found := catalog.vhost.policies_of(operator=operator).get(name)):
                raise NotFound(f"no policy {name!r} in virtual host {vhost!r}")
            return await Costs(catalog).of_policy(found, deleting=True)
    catalog = admin.catalog(connection.vhost)
    match command, *rest:
        case ("PURGE",):
            return await Costs(catalog).of_purging(_channel(catalog, name))
        case ("DELETE",):
            return await Costs(catalog).of_deleting(_channel(catalog, name))
        case ("DELEXCHANGE",):
            return await Costs(catalog).of_deleting(_exchange(catalog, name))
        case "DECLARE", word, text if word.upper() == "OPTIONS":
            changes = words.json_object(text, "options", connection.broker.limits.max_header_bytes)
            return await Costs(catalog).of_options(_channel(catalog, name), changes, ())
    raise Invalid(f"COST is followed by {_COMMANDS}, and that command's own arguments")


def _channel(catalog: Catalog, name: str) -> ChannelRecord:
    if not catalog.sees(name):
        raise NotFound(f"no channel {name!r} in virtual host {catalog.vhost.name!r}")
    return catalog.vhost.channel(name)


def _exchange(catalog: Catalog, name: str) -> ExchangeRecord:
    if not catalog.sees(name) or catalog.vhost.router.exchange(name) is None:
        raise UnknownExchange(f"no exchange {name!r} in virtual host {catalog.vhost.name!r}")
    if name not in catalog.vhost.exchanges:
        raise AccessDenied(f"the built-in exchange {name!r} cannot be deleted")
    return catalog.vhost.exchanges[name]


COMMANDS = (cost,)
