"""Retention by size and age, and readers that it overtakes."""

import random

import pytest

from redmq_client.protocol.errors import Overtaken
from redmq_server.model.records import PolicyRecord
from tests.broker.inside import send, until
from tests.streams.helpers import cursors, fill, follow, new_stream, stats


def test_it_keeps_exactly_the_newest_messages_that_fit(play):
    async def scenario(broker, session):
        chance, sizes, limit = random.Random(1), [], 700_000
        name = await new_stream(session, retain_bytes=limit)
        for _ in range(40):
            batch = [chance.choice([1, 50, 3000, 3000, 90_000]) for _ in range(chance.choice([1, 3, 60]))]
            batch += [800_000] * (chance.random() < 0.1)
            await send(session, name, *map(bytes, batch))
            sizes += batch
            first = next((at for at in range(len(sizes)) if sum(sizes[at:]) <= limit), len(sizes) - 1)
            counted = await stats(session, name)
            assert (counted.first_offset, counted.bytes) == (first, sum(sizes[first:]))
        log = await follow(session, name)
        await until(lambda: len(log.got) == len(sizes) - first)
        assert [len(body) for _, body in log.got] == sizes[first:]

    play(scenario)


def test_an_idle_stream_lets_go_of_what_is_too_old(play):
    async def scenario(broker, session):
        name = await new_stream(session, 2000, 300, retain=0.2)
        queue = broker.queues.open_any(session.vhost, name)
        await until(lambda: queue.pages.first == 2000)
        counted = await stats(session, name)
        assert (counted.ready, counted.bytes, counted.age) == (0, 0, None)

    play(scenario)


def test_a_policy_limits_it_too(play):
    async def scenario(broker, session):
        name = await new_stream(session, 100, 10, retain_bytes=500)
        await broker.admin("guest").apply([PolicyRecord("/", name, name, {"max-length-bytes": 200, "max-age": "1D"})])
        assert (await follow(session, name, credit=0)).reader.position == 80

    play(scenario)


def test_an_overtaken_reader_is_told_what_it_missed_and_its_cursor_goes_on(play):
    async def scenario(broker, session):
        name = await new_stream(session, 10, 10, retain_bytes=100)
        plain, kept = await follow(session, name, credit=3), await follow(session, name, cursor="c", credit=3)
        lenient, unstarted = await follow(session, name, credit=3, lenient=True), await follow(session, name, credit=0)
        await until(lambda: len(plain.got) == len(kept.got) == len(lenient.got) == 3)
        await fill(session, name, range(10, 30), 10)
        for log in (plain, kept, lenient, unstarted):
            log.reader.grant(2)
        await until(lambda: plain.error and kept.error and len(lenient.got) == 5 and unstarted.got)
        assert [(type(log.error), log.error.missed) for log in (plain, kept)] == [(Overtaken, 17)] * 2
        assert (lenient.offsets, unstarted.offsets) == ([0, 1, 2, 20, 21], [20, 21])
        await kept.reader.closed
        assert (await cursors(session, name))["c"].offset == 20
        with pytest.raises(Overtaken, match="the 15 messages before offset 20"):
            await (await follow(session, name, 5, credit=0)).reader.get()

    play(scenario)
