"""Dead letters neither jam nor go round in circles."""

import asyncio

from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.model.records import PolicyRecord
from redmq_server.store.ops import Forget
from tests.broker.inside import read, send, until


def test_a_page_of_dead_letters_that_is_forwarded_again_never_jams(play, name, monkeypatch):
    async def scenario(broker, session):
        await session.declare_channel(target := f"{name}.target", {"max_length": 1})
        await session.declare_channel(name, {"dead_letter": ("", target)})
        await send(session, name, b"a", b"b")
        reader, inbox = await read(session, name, 2)
        await until(lambda: len(inbox.held) == 2)
        request = ChannelQueue.request

        def interrupted(queue, asked=None):
            """The first letter reached its address and the second the fallback. Then the address goes."""
            if not isinstance(asked, Forget):
                return request(queue, asked)
            monkeypatch.undo()
            return asyncio.ensure_future(forget_nothing(queue))

        async def forget_nothing(queue):
            await session.delete_channel(target)
            return await queue.request()

        monkeypatch.setattr(ChannelQueue, "request", interrupted)
        reader.reject([1, 2])
        await until(lambda: broker.counters.dead_lettered >= 4, timeout=5)
        assert len(await session.peek(f"{name}.dead", 0, 10)) == 2

    play(scenario)


def test_a_policy_for_every_channel_does_not_expire_dead_letters_again(play, name):
    async def scenario(broker, session):
        await broker.admin("guest").policies.put(PolicyRecord("/", name, f"^{name}", {"message-ttl": 1}))
        await send(session, name, b"x")
        await until(lambda: broker.counters.dead_lettered)
        await asyncio.sleep(0.1)
        assert [each for each in session.vhost.channels if each.startswith(name)] == [name, f"{name}.dead"]
        assert len(await session.peek(f"{name}.dead", 0, 10)) == 1

    play(scenario)
