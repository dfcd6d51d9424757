"""Sending dead letters back to the channel that they died in, and unroutable messages through routing again."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Collection
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import Invalid, RedMQError
from redmq_server.broker.batch import Numbering
from redmq_server.broker.peer import Polling
from redmq_server.broker.reader import Reader
from redmq_server.broker.resend import Letter, Resend, was_stored
from redmq_server.model.records import UNROUTABLE
from redmq_server.model.sending import Outcome
from redmq_server.store.elements import decode_element

if TYPE_CHECKING:
    from redmq_server.broker.session import Session

PAGE = 500


class Progress(Struct):
    # The messages that were ready when the replay began, and how many of them it has looked at.
    total: int
    seen: int = 0
    replayed: int = 0
    # Those that stay where they were, because they could not be sent. `error` is the latest reason.
    failed: int = 0
    error: str | None = None


async def replay(session: "Session", channel: str, ids: Collection[str] | None) -> AsyncIterator[Progress]:
    """It reads like any reader, so what it does not replay, or holds if it dies, returns to the front in order."""
    reader = await session.read(channel, Polling(), consumer=False, label="replay")
    wanted = None if ids is None else {identity.lower() for identity in ids}
    try:
        mailbox = session.broker.mailboxes.open(session.vhost, channel)
        progress = Progress((await session.broker.patience.wait(mailbox.request())).ready)
        while progress.seen < progress.total and wanted != set():
            page = await reader.take(min(PAGE, progress.total - progress.seen))
            if not page:
                break
            progress.seen += len(page)
            elements = {tag: decode_element(element) for tag, element in page}
            if wanted is not None:
                elements = {tag: element for tag, element in elements.items() if element.id.hex() in wanted}
                wanted -= {element.id.hex() for element in elements.values()}
            await _send_back(session, reader, elements, progress)
            yield replace(progress)
        if not progress.seen:
            yield progress
    finally:
        await asyncio.shield(session.broker.tasks.spawn(reader.close()))


async def _send_back(session: "Session", reader: Reader, elements: dict[int, Element], progress: Progress) -> None:
    outcomes: dict[int, Outcome] = {}
    letters: dict[int, Letter] = {}
    for tag, element in elements.items():
        try:
            letters[tag] = _letter(session, element, reader.record.name)
        except RedMQError as error:
            outcomes[tag] = error
    if letters:
        numbering = Numbering(secrets.token_bytes(8), 1)
        resend = Resend(session.broker, session.vhost, session.rights, list(letters.values()), numbering)
        outcomes.update(zip(letters, await resend.send(dead_letters=False), strict=True))
    for tag, outcome in outcomes.items():
        if isinstance(outcome, RedMQError) and not was_stored(outcome):
            progress.failed, progress.error = progress.failed + 1, str(outcome)
        else:
            progress.replayed += 1
            reader.ack((tag,))
    await reader.flush()


def _letter(session: "Session", element: Element, channel: str) -> Letter:
    content = element.content
    if content.deaths:
        death = content.deaths[0]
        address = ("channel" if death.channel not in session.vhost.channels else "", death.channel)
        content = replace(content, exchange=death.exchange, key=death.keys[0], deaths=(), first_death=None)
    elif channel == UNROUTABLE:
        address = (content.exchange, content.key)
    else:
        raise Invalid(f"message {element.id.hex()} is not a dead letter")
    session.rights.require_send(*address)
    return replace(element, content=replace(content, ttl=None)), address
