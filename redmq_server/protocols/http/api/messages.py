"""Sending, explaining, taking, browsing and replaying messages."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from redmq_client.protocol.envelope import Element, Send
from redmq_client.protocol.errors import RedMQError, Unroutable
from redmq_server.auth.tags import may_impersonate
from redmq_server.broker import Polling, Progress, Session, Start, StreamProgress
from redmq_server.model.arguments import is_stream
from redmq_server.model.elements import decode_element
from redmq_server.model.jobs import InFlight
from redmq_server.model.sending import Outcome, Receipt
from redmq_server.protocols.http.api.connections import connection_names
from redmq_server.protocols.http.api.exchanges import own_name
from redmq_server.protocols.http.api.payloads import Encoding, Moment, Publication, browsed, gotten
from redmq_server.protocols.http.api_request import MAX_BODY_BYTES, ApiRequest
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import convert
from redmq_server.routing import Explanation

route = Routes()

Natural = Annotated[int, Meta(ge=0, le=2**50)]

# One answer ends with the message that takes it past either of these.
MAX_MESSAGES = 1000
MAX_BYTES = 16 * 2**20


class Get(Struct):
    ackmode: Literal["ack_requeue_true", "reject_requeue_true", "ack_requeue_false", "reject_requeue_false"]
    count: Natural = 1
    encoding: Encoding = "auto"
    truncate: Natural | None = None


class Browse(Struct):
    state: Literal["ready", "in_flight", "delayed"] = "ready"
    start: Natural = 0
    count: Natural = 20
    encoding: Encoding = "auto"
    truncate: Natural | None = None


class Replay(Struct, forbid_unknown_fields=True):
    ids: list[str] | None = None


class StreamReplay(Struct, forbid_unknown_fields=True):
    to: str
    # "first", "last", an offset or a date.
    start: Natural | str = "first"
    again: bool = False

    def position(self) -> Start:
        if isinstance(self.start, int) or self.start in ("first", "last", "next"):
            return cast(Start, self.start)
        return convert(self.start, Natural if self.start.isdecimal() else Moment)


async def send_one(session: Session, send: Send) -> Outcome:
    done: asyncio.Future[list[Outcome]] = asyncio.get_running_loop().create_future()
    session.send([send], done.set_result)
    return (await asyncio.shield(done))[0]


async def read_publication(call: ApiRequest) -> dict[str, Any]:
    # Base64 or JSON's escapes make the body longer.
    return await call.fields(2 * call.broker.limits.max_body_bytes + MAX_BODY_BYTES)


def as_send(call: ApiRequest, exchange: str, publication: Publication) -> Send:
    user = None if may_impersonate(call.user) else call.user.name
    return publication.send(own_name(exchange), user, call.broker.limits)


@route("POST", "exchanges/{vhost}/{name}/publish")
async def publish(call: ApiRequest, vhost: str, name: str) -> Row:
    async with call.session(vhost) as session:
        publication = convert(await read_publication(call), Publication)
        outcome = await send_one(session, as_send(call, name, publication))
    ignored = {"ignored_properties": names} if (names := publication.unknown_properties()) else {}
    if isinstance(outcome, Unroutable):
        return {"routed": False, "reason": str(outcome), **ignored}
    if isinstance(outcome, RedMQError):
        with call.missing_is_invalid():
            raise outcome
    repeat = {"duplicate": True} if isinstance(outcome, Receipt) and outcome.duplicate else {}
    return {"routed": True, **repeat, **ignored}


@route("POST", "exchanges/{vhost}/{name}/explain")
async def explain(call: ApiRequest, vhost: str, name: str) -> Explanation:
    async with call.session(vhost) as session:
        return await session.explain(as_send(call, name, convert(await read_publication(call), Publication)))


@route("POST", "queues/{vhost}/{name}/get")
async def get(call: ApiRequest, vhost: str, name: str) -> list[Row]:
    """What is not settled here returns to the front, in order and at no cost of an attempt, as the session closes."""
    asked = await call.body(Get)
    rows: dict[int, Row] = {}
    size = 0
    async with call.session(vhost) as session:
        reader = await session.read(name, Polling(), consumer=False, label="get")
        while len(rows) < min(asked.count, MAX_MESSAGES) and size < MAX_BYTES and (found := await reader.get()):
            tag, element, left = found
            rows[tag] = gotten(decode_element(element), left, asked.encoding, asked.truncate)
            size += len(element)
        if asked.ackmode == "ack_requeue_false":
            reader.ack(rows)
        elif asked.ackmode == "reject_requeue_false":
            reader.reject(rows)
        await reader.flush()
    return list(rows.values())


def _browsed(element: Element, channel: str, asked: Browse) -> Row:
    """One send may die in several channels, so its id alone does not always name one letter."""
    row, deaths = browsed(element, channel, asked.encoding, asked.truncate), element.content.deaths
    return row | {"replay_id": f"{row['id']}@{deaths[0].channel}" if deaths else row["id"]}


async def _page(
    call: ApiRequest, session: Session, name: str, state: str, start: int, count: int
) -> list[tuple[bytes, Row]]:
    """Elements, each with what its state adds to its row."""
    if state == "delayed":
        return [
            (each.element, {"due_at": round(1000 * each.due)})
            for each in await session.jobs.delayed(name, start, count)
        ]
    if state == "in_flight":
        held = await session.jobs.in_flight(name, start, count)
        names = await connection_names(call) if held else {}
        return [(each.element, _holding(each, names.get(each.connection))) for each in held]
    return [(element, {}) for element in await session.peek(name, start, count)]


def _holding(held: InFlight, connection: str | None) -> Row:
    reader: Row = {"id": held.reader, "label": held.label, "address": held.address, "user": held.user}
    reader["connection_name"] = connection
    return {"reader": reader, "age": held.age, "started": held.started, "deadline": held.deadline}


@route("GET", "queues/{vhost}/{name}/messages")
async def browse(call: ApiRequest, vhost: str, name: str) -> list[Row]:
    asked = convert(call.query, Browse)
    rows: list[Row] = []
    size = 0
    async with call.session(vhost) as session:
        while size < MAX_BYTES and (wanted := min(asked.count, MAX_MESSAGES) - len(rows)):
            if not (page := await _page(call, session, name, asked.state, asked.start + len(rows), wanted)):
                break
            rows += [_browsed(decode_element(each), name, asked) | more for each, more in page]
            size += sum(len(element) for element, _ in page)
    return rows


@route("POST", "queues/{vhost}/{name}/replay")
async def replay(call: ApiRequest, vhost: str, name: str) -> Progress | StreamProgress:
    last: Progress | StreamProgress = Progress(0)
    async with call.session(vhost) as session:
        steps: AsyncIterator[Progress | StreamProgress]
        if session.catalog.sees(name) and is_stream(session.vhost.channel(name)):
            asked = await call.body(StreamReplay)
            steps = session.replay_stream(name, asked.to, asked.position(), asked.again)
        else:
            steps = session.replay(name, (await call.body(Replay)).ids)
        async for progress in steps:
            last = progress
    return last
