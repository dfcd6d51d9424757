"""Pausing a channel, withdrawing what is delayed, and schedules."""

from redmq_server.model.options import MAX_SECONDS
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.inspection import to_json
from redmq_server.protocols.native.commands.messages import read_send
from redmq_server.protocols.native.dispatch import text
from redmq_server.protocols.native.resp import OK, Status

_MESSAGE_OPTIONS = ("key", "kind", "headers")


class pause:
    """PAUSE channel"""

    async def run(self, connection: ClientState, channel: str) -> Status:
        await connection.session.jobs.pause(channel)
        return OK


class resume:
    """RESUME channel"""

    async def run(self, connection: ClientState, channel: str) -> Status:
        await connection.session.jobs.resume(channel)
        return OK


class cancel:
    """CANCEL channel id"""

    async def run(self, connection: ClientState, channel: str, identity: str) -> bool:
        # It may be waiting for a retry that this connection has only just asked for.
        await connection.session.flush_settles()
        return await connection.session.jobs.cancel(channel, identity)


class schedule:
    """SCHEDULE name address body CRON line|EVERY seconds [TIMEZONE zone] [KEY key] [KIND kind] [HEADERS json]"""

    binary = True

    async def run(self, connection: ClientState, name: bytes, address: bytes, body: bytes, *rest: bytes) -> str:
        given = words.options(rest, "cron", "every", "timezone", *_MESSAGE_OPTIONS)
        options = [word for each in _MESSAGE_OPTIONS if each in given for word in (each.encode(), given[each])]
        made = await connection.broker.schedules(connection.user, connection.session.vhost).put(
            text(name),
            read_send(connection, address, body, options),
            text(given["cron"]) if "cron" in given else None,
            words.number(text(given["every"]), "interval", float, MAX_SECONDS) if "every" in given else None,
            text(given.get("timezone", b"UTC")),
        )
        return to_json(made).decode()


class unschedule:
    """UNSCHEDULE name"""

    async def run(self, connection: ClientState, name: str) -> bool:
        return await connection.broker.schedules(connection.user, connection.session.vhost).remove(name)


class schedules:
    """SCHEDULES"""

    async def run(self, connection: ClientState) -> str:
        found = await connection.broker.schedules(connection.user, connection.session.vhost).find()
        return to_json([*found.values()]).decode()


COMMANDS = (pause, resume, cancel, schedule, unschedule, schedules)
