"""`InMemoryBroker` on a real Redis, whose scripts see the time move on with `advance`."""

import contextlib
import functools
import time
from unittest import mock

from redmq_server.service.node import node
from redmq_server.store.redis import Script, connect
from redmq_server.testing import InMemoryBroker, running

TIME = "redis.call('TIME')"


@functools.lru_cache
def _shifted(script, milliseconds):
    # Redis answers with seconds and microseconds, which the scripts add up.
    later = f"(function(time) return {{time[1], time[2] + {milliseconds} * 1000}} end)({TIME})"
    return Script(script.source.replace(TIME, later))


@contextlib.contextmanager
def adjustable_broker(redis):
    @contextlib.asynccontextmanager
    async def on_real_redis(reactor, settings, listeners, in_memory, plugins, message_clock):
        await in_memory.close()
        link = await connect(redis.url, allow_volatile=False)
        run = link.run

        def run_later(calls, **options):
            ahead = round(1000 * (message_clock.monotonic() - time.monotonic()))
            return run([call._replace(script=_shifted(call.script, ahead)) for call in calls], **options)

        link.run, link.attempt = run_later, lambda *_: False
        async with node(reactor, settings, listeners, link, plugins, message_clock=message_clock) as broker:
            yield broker

    with contextlib.ExitStack() as stack:
        with mock.patch.object(running, "node", on_real_redis):
            broker = stack.enter_context(InMemoryBroker())
        yield broker
