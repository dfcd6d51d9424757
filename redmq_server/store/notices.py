"""What brokers tell each other through pubsub. A notice may be lost, so nothing relies on one alone."""

import msgspec
from msgspec import Raw, Struct

from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Link, ScriptCall


class Wake(Struct, tag="wake"):
    """The channel has messages for your readers."""

    vhost: str
    channel: str


class Changed(Struct, tag="changed"):
    """The topology has a new version."""

    node: str


class Request(Struct, tag="request"):
    """Run `method`, and send a `Reply` to `node`."""

    node: str
    number: int
    method: str
    argument: Raw


class Reply(Struct, tag="reply"):
    """What the method returned, or the code and text of the error that it raised."""

    number: int
    result: Raw = Raw(b"null")
    error: tuple[str, str] | None = None


class Reconnected(Struct, tag="reconnected"):
    """The client has a new session, so any other that it has is on a dead connection."""

    client: str
    session: str


Notice = Wake | Changed | Reconnected | Request | Reply

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Notice).decode


async def notify(link: Link, node: str, notice: Notice) -> None:
    """Tell one broker, or with no `node`, all of them."""
    arguments = [keys.inbox(link.database, node).encode(), encode(notice)]
    await run_one(link, ScriptCall(scripts.NOTIFY, [keys.VERSION], arguments), lane="browse")
