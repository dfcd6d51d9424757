"""What has lost its owner goes, even if the first try is cut short."""

import pytest

from redmq_client.protocol.errors import Unavailable
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.model.records import Declared
from redmq_server.topology.sync import Topology
from tests.broker.inside import comes_to_rest, read, send, until


def test_a_session_forgets_its_private_channels_as_they_go(play, name):
    async def scenario(broker, session):
        await session.declare_channel(name, declared=Declared(auto_delete=True), private=True)
        reader, _ = await read(session, name, 1)
        await reader.close()
        assert name not in session.vhost.channels
        assert not session.owned

    play(scenario)


def test_a_tap_that_could_not_be_removed_is_swept_up(play, monkeypatch):
    async def away(*_, **__):
        raise Unavailable("planted")

    async def scenario(broker, session):
        listener = await session.listen("topic", "#", None, print)
        with monkeypatch.context() as patch:
            patch.setattr(Deleter, "release", away)
            with pytest.raises(Unavailable):
                await listener.close()
        broker.sweeper.sweep_soon()
        await until(lambda: not session.vhost.taps, timeout=10)

    play(scenario)


def test_a_broker_that_finds_its_own_lease_gone_loses_no_message(play, redis, name):
    async def scenario(broker, session):
        await send(session, name, b"a", b"b")
        _, inbox = await read(session, name, 5)
        await until(lambda: len(inbox.held) == 2)
        # A reader of a broker that has gone makes the sweep ask for the leases, before this broker's next renewal.
        redis.client().hset(f"redmq:readers:{{/:{name}}}", "gone.1", "1 0 0 ")
        redis.client().hdel("redmq:leases:{%control}", broker.node)
        broker.sweeper.sweep_soon()
        await until(lambda: inbox.error, timeout=10)
        await comes_to_rest(broker)
        assert len(await session.peek(name, 0, 10)) == 2

    play(scenario, lease_seconds=20)


def test_an_auto_delete_that_was_interrupted_is_finished_by_a_sweep(play, name, monkeypatch):
    async def away(*_, **__):
        raise Unavailable("planted")

    async def scenario(broker, session):
        await session.declare_channel(name, declared=Declared(auto_delete=True))
        reader, _ = await read(session, name, 1)
        with monkeypatch.context() as patch:
            patch.setattr(Topology, "change", away)
            reader.leave()
            await comes_to_rest(broker)
        assert name in session.vhost.channels
        broker.sweeper.sweep_soon()
        await until(lambda: name not in session.vhost.channels, timeout=10)

    play(scenario)
