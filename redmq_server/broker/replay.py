"""Sending dead letters back to the channel that they died in, and messages that reached none through routing again."""

import math
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection

from msgspec import Struct
from msgspec.structs import replace

from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import Conflict, Invalid, RedMQError
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.publish.batch import Numbering
from redmq_server.broker.publish.resends import Letter, Resends, was_stored
from redmq_server.broker.publish.sender import MakeSender
from redmq_server.broker.queues.reader import Reader
from redmq_server.model.elements import decode_element
from redmq_server.model.records import UNROUTABLE
from redmq_server.model.sending import Outcome
from redmq_server.store import browse, keys
from redmq_server.store.archive.browser import Browser, Found
from redmq_server.store.redis import Link
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import new_future, resolve
from redmq_server.topology.vhost import Vhost

PAGE = 500
ID_BYTES = 16
# The search for chosen letters is made again when others' work has moved one. So many in a row may bring none nearer.
SEARCHES = 20

# A message's id, and the channel that it died in, where that was given.
Choice = tuple[str, str | None]


class Progress(Struct):
    # The messages that were ready when the replay began, and how many of them it has looked at.
    total: int
    seen: int = 0
    replayed: int = 0
    # Those that stay in the channel, because they could not be sent. `error` is the latest reason.
    failed: int = 0
    error: str | None = None


class Replay:
    """It reads like any reader, so what it could not send, or holds if it dies, returns to the front in order."""

    def __init__(
        self,
        link: Link,
        browser: Browser,
        make_sender: MakeSender,
        timeout: RedisTimeout,
        vhost: Vhost,
        permissions: Permissions,
        reader: Reader,
    ) -> None:
        self._link = link
        self._browser = browser
        self._sender = make_sender(None, False)
        self._timeout = timeout
        self._vhost = vhost
        self._permissions = permissions
        self._reader = reader
        self._tag = keys.tag(vhost.name, reader.record.name)

    async def run(self, ids: Collection[str] | None) -> AsyncIterator[Progress]:
        [stats] = await self._timeout.run(browse.read_stats(self._link, [self._tag]))
        progress = Progress(stats.ready)
        if ids is not None:
            await self._replay_chosen({_choice(each) for each in ids}, progress)
            progress.seen = progress.total
            yield progress
            return
        while page := progress.seen < progress.total and await self._reader.take(
            min(PAGE, progress.total - progress.seen)
        ):
            progress.seen += len(page)
            await self._send_back(page, progress)
            yield replace(progress)
        if not progress.seen:
            yield progress

    async def _replay_chosen(self, choices: set[Choice], progress: Progress) -> None:
        """Each letter is taken from where it waits, so the others stay exactly as they were."""
        fruitless, left = 0, math.inf
        while fruitless < SEARCHES:
            matches, taken = await self._find(choices), Counter[bytes]()
            fruitless, left = 0 if len(matches) < left else fruitless + 1, len(matches)
            for found in matches:
                # The letters that have been taken from its part were all ahead of this one.
                position = await self._timeout.run(self._browser.bring(self._tag, found, taken[found.part]))
                if not (position and (letter := await self._reader.take(1, position))):
                    break
                match, taken[found.part] = found.match, taken[found.part] + 1
                choices -= {(match.id, None), (match.id, match.died_in)}
                await self._send_back(letter, progress)
            else:
                return
        raise Conflict("the channel changed too quickly for the chosen messages to be taken from it")

    async def _find(self, choices: set[Choice]) -> list[Found]:
        ids = {bytes.fromhex(identity) for identity, _ in choices if _is_id(identity)}
        sights = await self._timeout.run(self._browser.find(self._tag, ids)) if ids else []
        found = [each.match for each in sights]
        sources = Counter(identity for identity, _ in {(match.id, match.died_in) for match in found})
        for match in found:
            if sources[match.id] > 1 and (match.id, None) in choices:
                named = " or ".join(sorted({f"{each.id}@{each.died_in}" for each in found if each.id == match.id}))
                raise Conflict(f"message {match.id} died in several channels, so say which: {named}")
        return [each for each in sights if {(each.match.id, None), (each.match.id, each.match.died_in)} & choices]

    async def _send_back(self, page: list[tuple[int, bytes]], progress: Progress) -> None:
        outcomes: dict[int, Outcome] = {}
        letters: dict[int, Letter] = {}
        for tag, element in page:
            try:
                letters[tag] = self._letter(decode_element(element))
            except RedMQError as error:
                outcomes[tag] = error
        if letters:
            answer, numbering = new_future(), Numbering(secrets.token_bytes(8), 1)
            batch = Resends(
                self._vhost, self._permissions, [*letters.values()], numbering, lambda found: resolve([answer], found)
            )
            batch.keeps_refused = True
            self._sender.submit(batch)
            outcomes.update(zip(letters, await answer, strict=True))
        for tag, outcome in outcomes.items():
            if isinstance(outcome, RedMQError) and not was_stored(outcome):
                progress.failed, progress.error = progress.failed + 1, str(outcome)
            else:
                progress.replayed += 1
                self._reader.ack((tag,))
        await self._reader.flush()

    def _letter(self, element: Element) -> Letter:
        content = element.content
        address = (content.exchange, content.key)
        if content.deaths:
            death = content.deaths[0]
            if death.channel:
                address = ("channel" if death.channel not in self._vhost.channels else "", death.channel)
            content = replace(content, exchange=death.exchange, key=death.keys[0], deaths=(), first_death=None)
        elif self._reader.record.name != UNROUTABLE:
            raise Invalid(f"message {element.id.hex()} is not a dead letter")
        amqp = content.properties is not None and not (element.content.deaths and element.content.deaths[0].channel)
        self._permissions.require_send(*address, amqp=amqp)
        for key in (*content.cc, *content.bcc):
            self._permissions.require_key("write", address[0], key)
        return Letter(replace(element, content=replace(content, ttl=None)), address, amqp)


MakeReplay = Callable[[Vhost, Permissions, Reader], Replay]


def _choice(text: str) -> Choice:
    identity, at, channel = text.partition("@")
    return identity.lower(), channel if at else None


def _is_id(text: str) -> bool:
    return len(text) == 2 * ID_BYTES and not text.strip("0123456789abcdef")
