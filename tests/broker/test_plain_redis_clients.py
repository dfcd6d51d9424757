"""What a plain Redis client may do to a channel's ready list."""

from tests.broker.inside import read, send, until


def test_a_channel_that_a_plain_client_emptied_has_room_again(play, redis, name):
    async def scenario(broker, session):
        await session.declare_channel(name, {"max_bytes": 10})
        await send(session, name, b"x" * 10)
        redis.client().lpop(f"redmq:channel:{{/:{name}}}")
        assert await send(session, name, b"y" * 10) == [1]

    play(scenario)


def test_foreign_text_is_not_mistaken_for_an_element(play, redis, name):
    async def scenario(broker, session):
        await session.declare_channel(name)
        texts = [("λ" * 40).encode(), ("x" * 44 + "\u0301" + "λ" * 9).encode()]
        redis.client().rpush(f"redmq:channel:{{/:{name}}}", *texts)
        _, inbox = await read(session, name, 10)
        await until(lambda: inbox.held, timeout=10)
        assert list(inbox.held.values()) == texts

    play(scenario)
