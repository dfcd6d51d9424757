"""A broker in the test's own event loop, on a real Redis, for what depends on the exact order of commits."""

import asyncio
import contextlib

from redmq_client.protocol.envelope import Send
from redmq_server.broker import Broker
from redmq_server.model.elements import decode_element
from redmq_server.model.limits import Limits
from redmq_server.plugins.loading import load_plugins
from redmq_server.store.redis import connect


class Inbox:
    """A receiver that keeps each body by its tag."""

    def __init__(self):
        self.held, self.error = {}, None

    def deliver(self, first_tag, elements):
        self.held.update(enumerate((decode_element(each).content.body for each in elements), first_tag))

    def ended(self, error):
        self.error = error


@contextlib.asynccontextmanager
async def running(redis, **limits):
    link = await connect(redis.url, allow_volatile=True)
    broker = Broker(link, load_plugins([]), Limits(**limits))
    try:
        await broker.start()
        async with asyncio.timeout(60):
            yield broker
    finally:
        await broker.stop()
        await link.close()


async def open_session(broker, client=None, patient=False):
    return await broker.open_session(broker.topology.cache.users["guest"], "/", None, client, patient)


def send(session, channel, *bodies, extras=None, **numbers):
    """Submit at once. The future has the outcomes."""
    outcomes = asyncio.get_running_loop().create_future()
    session.send([Send("channel", channel, body, extras=extras) for body in bodies], outcomes.set_result, **numbers)
    return outcomes


async def read(session, channel, credit, **options):
    reader = await session.read(channel, inbox := Inbox(), **options)
    reader.grant(credit)
    return reader, inbox


async def until(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.002)


async def comes_to_rest(broker):
    """Wait until the commit loop has had nothing to do several times running."""
    async with asyncio.timeout(10):
        quiet = 0
        while quiet < 5:
            await asyncio.sleep(0.005)
            quiet = quiet + 1 if broker.commits.idle else 0
