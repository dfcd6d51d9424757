"""Small batches of several connections are routed together, and each fares as it would alone."""

import asyncio

import pytest

from redmq_client.protocol.envelope import Extras, Send
from redmq_client.protocol.errors import TooLarge, UnknownExchange
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.model.elements import decode_element
from tests.broker.inside import comes_to_rest, open_session, send


async def together(broker, session, name, batches):
    """Submit each batch on a connection of its own, while a commit is in flight. Returns their outcomes."""
    sessions = [await open_session(broker) for _ in batches]
    await comes_to_rest(broker)
    ahead = send(session, name, b"ahead")
    await asyncio.sleep(0)
    outcomes = [asyncio.get_running_loop().create_future() for _ in batches]
    for each, sends, outcome in zip(sessions, batches, outcomes, strict=True):
        each.send(sends, outcome.set_result)
    await ahead
    return await asyncio.gather(*outcomes)


def stored(redis, name):
    return [decode_element(each) for each in redis.client().lrange(f"redmq:channel:{{/:{name}}}", 0, -1)]


def test_each_keeps_its_own_destination_and_ids(play, redis, name, monkeypatch):
    names, alone = [f"{name}.{at}" for at in range(3)], []
    find_routes = NewSends.find_routes
    monkeypatch.setattr(NewSends, "find_routes", lambda batch: alone.append(batch.sends[0].body) or find_routes(batch))

    async def scenario(broker, session):
        for each in [name, *names] * 2:
            await send(session, each, b"first")
        batches = [[Send("channel", each, each.encode())] * 2 for each in names]
        mixed = [Send("channel", each, b"mixed") for each in names]
        assert await together(broker, session, name, [*batches, mixed]) == [[1, 1]] * 3 + [[1, 1, 1]]

    play(scenario)
    assert set(alone) == {b"first", b"ahead", b"mixed"}
    for each in names:
        assert [element.content.body for element in stored(redis, each)[2:]] == [each.encode()] * 2 + [b"mixed"]
    assert len({element.id for each in names for element in stored(redis, each)[2:]}) == 9


@pytest.mark.parametrize(
    ("odd", "refusal"),
    [
        ({"body": bytes(2000)}, TooLarge),
        ({"exchange": "nowhere"}, UnknownExchange),
        ({"extras": Extras(delay=600)}, None),
    ],
)
def test_one_that_is_refused_or_delayed_changes_nothing_for_the_others(play, redis, name, odd, refusal):
    async def scenario(broker, session):
        for _ in range(2):
            await send(session, name, b"first")
        usual = {"exchange": "channel", "key": name, "body": b"usual"}
        batches = [[Send(**usual)], [Send(**usual | {"body": b"odd"} | odd)], [Send(**usual)]]
        [before], [outcome], [after] = await together(broker, session, name, batches)
        assert (before, after, type(outcome)) == (1, 1, refusal or int)

    play(scenario, max_body_bytes=1000)
    assert [element.content.body for element in stored(redis, name)[3:]] == [b"usual"] * 2
