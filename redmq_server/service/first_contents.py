"""What a server is told to hold before it serves: `--definitions`, and `RABBITMQ_DEFAULT_VHOST`."""

import logging

from redmq_client.protocol.errors import RedMQError
from redmq_server.auth.logins import GUEST
from redmq_server.broker import Admin, Gateway
from redmq_server.broker.admin import SERVER
from redmq_server.model.errors import StartupError
from redmq_server.model.records import GrantRecord
from redmq_server.protocols.rabbitmq import import_definitions
from redmq_server.service.settings import Definitions, NodeSettings

log = logging.getLogger(__name__)


async def add_first_contents(broker: Gateway, settings: NodeSettings) -> None:
    if settings.default_vhost:
        user = settings.administrator[0] if settings.administrator else GUEST
        await _add_vhost(broker.admin(SERVER), settings.default_vhost, user)
    if settings.definitions:
        await _import(broker.admin(SERVER), settings.definitions, settings.default_vhost or "/")


async def _add_vhost(admin: Admin, name: str, user: str) -> None:
    try:
        topology = await admin.topology()
        if name not in topology.vhosts:
            await admin.virtual_hosts.put(name)
        # The two are separate writes, so this also finishes what a crash between them left.
        if user in topology.users and not topology.vhost(name).grants:
            await admin.grants.put(GrantRecord(name, user, ".*", ".*", ".*"))
    except RedMQError as error:
        raise StartupError(f"Cannot add the virtual host in RABBITMQ_DEFAULT_VHOST: {error}") from None


async def _import(admin: Admin, definitions: Definitions, vhost: str) -> None:
    try:
        report = await import_definitions(admin, definitions.data, vhost=vhost, dry_run=False)
    except RedMQError as error:
        raise StartupError(f"Cannot import {definitions.path}: {error}") from None
    created = ", ".join(f"{kind} {count:,}" for kind, count in report.created.items())
    log.info("Imported %s. Created: %s", definitions.path, created or "nothing")
    for entry in report.updated:
        log.info("Updated %s", entry)
    for skipped in report.skipped:
        log.warning("Skipped %s: %s", skipped.entry, skipped.reason)
