"""What brokers tell each other through pubsub. A notice may be lost, so nothing relies on one alone."""

import msgspec
from msgspec import Raw, Struct

from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Call, Link


class Wake(Struct, tag="wake"):
    """The channel has messages for your readers."""

    vhost: str
    channel: str


class Changed(Struct, tag="changed"):
    """The topology has a new version."""

    node: str


class Question(Struct, tag="question"):
    """Send this node your report."""

    node: str
    number: int


class Answer(Struct, tag="answer"):
    number: int
    report: Raw


class Disconnect(Struct, tag="disconnect"):
    session: str
    reason: str


class Reconnected(Struct, tag="reconnected"):
    """The client has a new session, so any other that it has is on a dead connection."""

    client: str
    session: str


class Relayed(Struct, tag="relayed"):
    """From one broker's native front end to another's. Only they read `content`."""

    content: Raw


Notice = Wake | Changed | Reconnected | Question | Answer | Disconnect | Relayed

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Notice).decode


async def notify(link: Link, node: str, notice: Notice) -> None:
    """Tell one broker, or with no `node`, all of them."""
    arguments = [keys.inbox(link.database, node).encode(), encode(notice)]
    await run_one(link, Call(scripts.NOTIFY, [keys.VERSION], arguments), lane="browse")
