"""Streams on a broker in the test's own event loop."""

import secrets

from redmq_server.model.elements import decode_element
from tests.broker.inside import send


class Log:
    """A receiver that keeps each offset and body."""

    def __init__(self):
        self.reader, self.got, self.tags, self.error = None, [], [], None

    @property
    def offsets(self):
        return [offset for offset, _ in self.got]

    def deliver(self, first_tag, elements):
        self.tags += range(first_tag, first_tag + len(elements))
        self.got += enumerate(
            (decode_element(each).content.body for each in elements), self.reader.offset_of(first_tag)
        )

    def ended(self, error):
        self.error = error


async def new_stream(session, count=0, size=0, **options):
    name = f"events-{secrets.token_hex(4)}"
    await session.declare_channel(name, {"stream": True, **options})
    await fill(session, name, range(count), size)
    return name


def body(number, size=0):
    return (b"%d" % number).ljust(size)


async def fill(session, name, numbers, size=0):
    for at in range(0, len(numbers), 500):
        assert set(await send(session, name, *(body(number, size) for number in numbers[at : at + 500]))) == {1}


async def follow(session, name, start="first", cursor=None, credit=10**6, **options):
    log = Log()
    log.reader = await session.read_stream(name, log, start, cursor, **options)
    log.reader.grant(credit)
    return log


async def stats(session, name):
    [status] = await session.catalog.status([session.vhost.channel(name)])
    return status.stats


async def cursors(session, name):
    return {each.name: each for each in await session.catalog.cursors(session.vhost.channel(name))}
