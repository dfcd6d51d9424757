"""What an operator can see of held-up groups, and do to one message."""

from redmq_client import DeliveryLost
from redmq_client.protocol.envelope import Extras, message_id
from redmq_server.model.elements import decode_element
from tests.broker.conftest import play, redis
from tests.broker.inside import read, send, until

__all__ = ["play", "redis"]


def test_a_deep_group_does_not_hide_the_others_that_are_held_up(play, name):
    async def scenario(broker, session):
        for _ in range(3):
            await send(session, name, *[b"x"] * 2000, extras=Extras(group="deep"))
        await send(session, name, b"1", b"2", b"3", extras=Extras(group="short"))
        await send(session, name, b"1", extras=Extras(group="alone"))
        _, inbox = await read(session, name, 1)
        await until(lambda: inbox.held)
        found = [(each.group, each.blocked, each.in_flight) for each in await session.jobs.groups(name, 10)]
        assert found == [("deep", 5999, True), ("short", 2, False)]

    play(scenario)


def test_one_message_is_released_from_its_reader_or_its_delay(play, name):
    async def scenario(broker, session):
        await send(session, name, b"kept", b"stuck")
        await send(session, name, b"later", extras=Extras(delay=3600))
        reader, inbox = await read(session, name, 2)
        revoked = []
        reader.revoked.connect(lambda tags, error: revoked.append((tags, type(error))))
        await until(lambda: len(inbox.held) == 2)
        released = [await session.jobs.release(name, message_id(session.origin, number)) for number in (2, 3, 4)]
        assert released == [True, True, False]
        assert revoked == [([2], DeliveryLost)]
        waiting = map(decode_element, await session.peek(name, 0, 10))
        assert [(each.content.body, each.failures) for each in waiting] == [(b"stuck", 0), (b"later", 0)]
        assert await session.jobs.delayed(name, 0, 10) == []

    play(scenario)
