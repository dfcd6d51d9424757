"""Sending a stream's history through routing again.

A replay is a sender whose numbers are the stream's offsets, and whose place is a cursor. It moves the cursor only once
a page is stored. So after a crash it sends the same numbers again, and each channel knows which of them it has.
"""

import functools
import hashlib
from collections.abc import AsyncIterator, Callable

from msgspec import Struct
from msgspec.structs import replace

from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import Conflict, Full, Overtaken, RedMQError, Rejected, TooLarge, Unroutable
from redmq_client.protocol.names import MAX_NAME_BYTES, split_address
from redmq_server.auth.permissions import NAMING_EXCHANGES, Permissions
from redmq_server.broker.publish.batch import Numbering
from redmq_server.broker.publish.resends import Letter, Resends
from redmq_server.broker.publish.sender import Sender
from redmq_server.broker.publish.staging import OUT_OF_TURN
from redmq_server.broker.queues.streams.reader import StreamReader
from redmq_server.model.elements import decode_element
from redmq_server.model.sending import Changed, Outcome, Route
from redmq_server.tasks import new_future, resolve
from redmq_server.topology.vhost import Vhost

PAGE_MESSAGES, PAGE_BYTES = 500, 2**18


class StreamProgress(Struct):
    # Where this run began, whether that was where an earlier one stopped, and how many offsets it has to cover.
    first_offset: int
    resumed: bool
    total: int
    seen: int = 0
    replayed: int = 0
    # Those that had no destination, and those that retention removed before their turn.
    unrouted: int = 0
    missed: int = 0
    # Those that a handler or a channel refused for good. `error` is the latest reason.
    failed: int = 0
    error: str | None = None


class Replayed(Resends):
    """A page is stored in one commit, and a full channel takes no message behind one that it refuses.

    So what a channel has of a replay never has a gap that a later run could not fill.
    """

    atomic = True
    gapless = True

    def __init__(
        self,
        vhost: Vhost,
        permissions: Permissions,
        source: str,
        letters: list[Letter],
        numbering: Numbering,
        done: Callable[[list[Outcome]], None],
    ) -> None:
        super().__init__(vhost, permissions, letters, numbering, done)
        self._source = source
        self.rejections: dict[int, Rejected] = {}

    async def find_other_routes(self) -> None:
        await super().find_other_routes()
        without_source = functools.cache(self._without_source)
        for at, found in enumerate(self.found):
            if isinstance(found, Route):
                self.found[at] = without_source(found)
            elif isinstance(found, Changed):
                found.route = without_source(found.route)
            elif isinstance(found, Rejected):
                # Any other error fails the whole page, and no later run would get past this one.
                self.rejections[at], self.found[at] = found, Unroutable(str(found))

    def _without_source(self, route: Route) -> Route:
        """The stream is often bound to the exchange that it is replayed through, and has the message already."""
        others = tuple(target for target in route.targets if target.live or target.name != self._source)
        return route if len(others) == len(route.targets) else replace(route, targets=others)


class StreamReplay:
    def __init__(self, sender: Sender, vhost: Vhost, permissions: Permissions, to: str) -> None:
        self._sender = sender
        self._vhost = vhost
        self._permissions = permissions
        self._to = to
        self._exchange, self._key = split_address(to)
        self._keeps_keys = not self._key
        self._most = PAGE_MESSAGES
        name = f"replay:{self._key if self._exchange == 'channel' and self._key and '@' not in self._key else to}"
        if len(name.encode()) > MAX_NAME_BYTES:
            name = f"{name[:50]}:{hashlib.blake2b(name.encode(), digest_size=16).hexdigest()}"
        self.cursor_name = name

    def check_address(self) -> None:
        """So that a mistyped one leaves no cursor behind."""
        if not self._keeps_keys:
            self._permissions.require_send(self._exchange, self._key)
        self._permissions.refuse_if_unknown(self._exchange)
        self._vhost.router.require_exchange(self._exchange)

    async def run(self, reader: StreamReader) -> AsyncIterator[StreamProgress]:
        """`reader` has joined with `cursor_name`. What arrives from now on is left for another run."""
        if reader.cursor is None:
            raise Conflict(f"stream {reader.record.name!r} is being replayed to {self._to!r} already")
        record, cursor, end = reader.record, reader.cursor, reader.end_offset
        identity = repr((record.vhost, record.name, record.generation, cursor.serial)).encode()
        origin = hashlib.blake2b(identity, digest_size=8, person=b"replay").digest()
        progress = StreamProgress(cursor.offset, reader.resumed, end - cursor.offset)
        waiting: list[bytes] = []
        while cursor.offset < end:
            try:
                waiting = waiting or await reader.take(min(PAGE_MESSAGES, end - cursor.offset), skip=True)
            except Overtaken as error:
                progress.missed, progress.error = progress.missed + error.missed, str(error)
            else:
                if not waiting:
                    raise Conflict(f"the replay of stream {record.name!r} was stopped")
                del waiting[: await self._send(reader, origin, cursor.offset, waiting, progress)]
            await reader.flush()
            progress.seen = min(end, cursor.offset) - progress.first_offset
            yield replace(progress)
        if not progress.total:
            yield progress

    async def _send(
        self, reader: StreamReader, origin: bytes, offset: int, waiting: list[bytes], progress: StreamProgress
    ) -> int:
        """Store the first of `waiting` and ack them. Returns how many."""
        letters, size = [], 0
        for stored in waiting[: self._most]:
            letters.append(self._letter(decode_element(stored)))
            if (size := size + len(stored)) >= PAGE_BYTES:
                break
        answer, numbering = new_future(), Numbering(origin, offset, True, offset)
        batch = Replayed(
            self._vhost, self._permissions, reader.record.name, letters, numbering, lambda all_: resolve([answer], all_)
        )
        self._sender.submit(batch)
        outcomes: list[Outcome] = await answer
        if isinstance(outcomes[0], TooLarge) and len(letters) > 1:
            # It has more copies than one commit takes.
            self._most = len(letters) // 2
            return 0
        first_tag = offset - reader.offset_of(0)
        for at, outcome in enumerate(outcomes):
            if isinstance(outcome, RedMQError) and not self._is_final(outcome):
                reader.ack(range(first_tag, first_tag + at))
                await reader.flush()
                stopped = f"{outcome}. The replay has stopped at offset {offset + at}, and can be run again"
                raise Full(stopped, outcome.stored, outcome.refused) if isinstance(outcome, Full) else outcome
            _count(progress, batch.rejections.get(at, outcome))
        reader.ack(range(first_tag, first_tag + len(outcomes)))
        return len(outcomes)

    def _is_final(self, error: RedMQError) -> bool:
        """Whether sending the message again would change nothing."""
        if isinstance(error, Full) and error.refused:
            records = filter(None, map(self._vhost.channels.get, error.refused))
            return all(self._vhost.options(record).overflow == "reject-dead-letter" for record in records)
        return isinstance(error, Unroutable) or error is OUT_OF_TURN

    def _letter(self, element: Element) -> Letter:
        content = element.content
        address = (self._exchange, content.key if self._keeps_keys else self._key)
        if self._keeps_keys:
            self._permissions.require_send(*address)
        # A channel's name says nothing about a message, so one that is sent straight there keeps its address.
        exchange, key = (content.exchange, content.key) if self._exchange in NAMING_EXCHANGES else address
        content = replace(content, exchange=exchange, key=key, ttl=None, request=False, cc=(), bcc=())
        return Letter(replace(element, content=content), address)


def _count(progress: StreamProgress, outcome: Outcome) -> None:
    if isinstance(outcome, Unroutable):
        progress.unrouted += 1
    elif isinstance(outcome, RedMQError):
        progress.failed, progress.error = progress.failed + 1, str(outcome)
    else:
        progress.replayed += 1
