"""Streaming readers settle out of order and leave, while commits are repeated and readers are evicted."""

import asyncio
import random

import pytest

from redmq_server.broker.queues import unacked
from redmq_server.model.elements import decode_element
from redmq_server.store import scripts
from tests.broker.inside import Inbox, comes_to_rest, open_session, running, send, until
from tests.support.redis import RedisServer

MESSAGES = 4000


class Worker(Inbox):
    """It checks each delivery against what all the workers have settled."""

    def __init__(self, settled, faults):
        super().__init__()
        self._settled, self._faults = settled, faults

    def deliver(self, first_tag, elements):
        self._faults += self._settled.keys() & {decode_element(each).content.body for each in elements}
        super().deliver(first_tag, elements)


def repeat_commits(link, chance):
    """As if replies were lost."""
    run, attempt = link.run, link.attempt

    def losing(calls, lane, done):
        return attempt(calls, lane, lambda replies: done(replies if chance.random() > 0.2 else None))

    async def repeating(calls, **how):
        if calls[0].script is scripts.COMMIT and chance.random() < 0.2:
            await run(calls, **how)
        return await run(calls, **how)

    link.run, link.attempt = repeating, losing


async def work(broker, name, chance, settled, faults):
    session = await open_session(broker)
    while len(settled) < MESSAGES:
        reader = await session.read(name, worker := Worker(settled, faults))
        reader.grant(chance.choice([1, 30, 1500]))
        for _ in range(chance.randrange(1, 30)):
            tags = chance.sample(sorted(worker.held), min(len(worker.held), chance.choice([1, 5, 60])))
            for tag in tags:
                body = worker.held.pop(tag)
                action = chance.choice(["ack"] * 6 + ["reject", "requeue", "retry"])
                if action == "retry":
                    reader.retry(tag, 0)
                else:
                    getattr(reader, action)([tag])
                if action in ("ack", "reject"):
                    settled[body] = action
                if chance.random() < 0.1:
                    chance.choice([reader.ack, reader.reject, reader.requeue])([tag])
            reader.grant(len(tags))
            await asyncio.sleep(chance.choice([0, 0.001, 0.004]))
        if chance.random() < 0.3:
            await reader.flush()
            await broker.queues.open(session.vhost, name).evict([reader.id])
        await reader.close(failed=set(list(worker.held)[::7]))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_each_message_is_settled_once_however_readers_come_and_go(tmp_path, name, monkeypatch, caplog, seed):
    for bound, value in {"ACKS_PER_OP": 25, "SETTLEMENTS_PER_OP": 5, "MASKED_MESSAGES": 40}.items():
        monkeypatch.setattr(unacked, bound, value)
    chance, settled, faults = random.Random(seed), {}, []

    async def scenario(redis):
        async with running(redis) as first, running(redis) as second:
            session = await open_session(first)
            await session.declare_channel(name, {"max_attempts": None})
            await send(session, name, *(b"%d" % number for number in range(MESSAGES)))
            for broker in (first, second):
                repeat_commits(broker.link, chance)
            await asyncio.gather(*(work(broker, name, chance, settled, faults) for broker in (first, first, second)))
            rejected = sorted(body for body, action in settled.items() if action == "reject")
            dead = f"redmq:channel:{{/:{name}.dead}}"
            await until(lambda: not redis.client().exists(f"redmq:outbox:{{/:{name}}}"))
            await comes_to_rest(first)
            assert sorted(decode_element(each).content.body for each in redis.client().lrange(dead, 0, -1)) == rejected
            [status] = await session.catalog.status([session.vhost.channel(name)])
            stats = status.stats
            assert (stats.ready, stats.in_flight, stats.delayed, stats.consumers) == (0, 0, 0, 0)
            assert stats.acked == MESSAGES - len(rejected)
            assert not redis.client().keys("redmq:held:*")

    with RedisServer(tmp_path) as redis:
        asyncio.run(scenario(redis))
    assert not faults
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
