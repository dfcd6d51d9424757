"""The commit loop rests when it has nothing to do, outlives faults, and confirms only what it stored."""

import asyncio
import gc

import pytest

from redmq_client.protocol.envelope import Extras
from redmq_client.protocol.errors import Full, Unavailable
from redmq_server.broker import Credit
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.publish import sender
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.broker.publish.staging import StagedSends
from redmq_server.broker.queues.base import Queue
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.model.records import Change, Declared, PolicyRecord
from redmq_server.store import records
from redmq_server.store.commit import Commit
from redmq_server.store.ops import Forget, Purge
from redmq_server.store.results import ReaderResult
from redmq_server.topology.sync import Topology
from tests.broker.inside import Inbox, comes_to_rest, open_session, read, running, send, until
from tests.support.redis import RedisServer


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture
def play(redis):
    """Run a scenario with a broker and a session of its own."""

    def play(scenario, **limits):
        async def main():
            async with running(redis, **limits) as broker:
                await scenario(broker, await open_session(broker))

        asyncio.run(main())

    return play


def test_a_reader_that_holds_all_that_it_may_causes_no_commits(play, name):
    async def scenario(broker, session):
        await send(session, name, *[b"x"] * 8)
        reader, inbox = await read(session, name, 1000)
        await until(lambda: len(inbox.held) == 5)
        await comes_to_rest(broker)
        reader.ack([1, 2, 3])
        await until(lambda: len(inbox.held) == 8)

    play(scenario, max_in_flight=5)


def test_an_idle_reader_keeps_no_shared_credit_from_a_busy_one(play, name):
    async def scenario(broker, session):
        credit = Credit(1)
        await session.declare_channel(f"{name}.idle")
        await session.declare_channel(name)
        idle = [await session.read(f"{name}.idle", Inbox(), shared=credit) for _ in range(2)]
        for reader in idle:
            reader.grant(10)
        await comes_to_rest(broker)
        await send(session, name, b"x")
        _, inbox = await read(session, name, 10, shared=credit)
        await until(lambda: inbox.held, timeout=10)
        await comes_to_rest(broker)

    play(scenario)


def test_the_active_reader_is_served_when_its_credit_comes_during_a_commit(play, name):
    async def scenario(broker, session):
        await session.declare_channel(name, {"single_active": True})
        active, inbox = await read(session, name, 0)
        await read(session, name, 10)
        await comes_to_rest(broker)
        sent = send(session, name, b"x")
        await asyncio.sleep(0)
        active.grant(1)
        await sent
        await comes_to_rest(broker)
        assert inbox.held == {1: b"x"}

    play(scenario)


def test_delivered_bodies_are_not_kept(play, name):
    async def scenario(broker, session):
        await send(session, name, name.encode())
        _, inbox = await read(session, name, 10)
        await until(lambda: inbox.held)
        await comes_to_rest(broker)
        kept = [element for each in gc.get_objects() if type(each) is list for element in each]
        reports = [each for each in kept if isinstance(each, ReaderResult)]
        assert not [element for report in reports for element in report.elements if name.encode() in element]

    play(scenario)


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (NewSends, "find_routes"),
        (Topology, "change"),
        (Queue, "add"),
        (Commit, "run"),
        (StagedSends, "finish"),
    ],
)
def test_an_unexpected_fault_fails_one_send_and_no_later_one(play, name, monkeypatch, owner, method):
    original = getattr(owner, method)

    def faulty(*arguments, **keywords):
        monkeypatch.undo()
        if method == "add":
            original(*arguments)
        raise RuntimeError("planted")

    async def scenario(broker, session):
        await comes_to_rest(broker)
        monkeypatch.setattr(owner, method, faulty)
        [outcome] = await asyncio.wait_for(send(session, name, b"first"), 10)
        assert isinstance(outcome, Unavailable)
        await session.declare_channel(name)
        assert await send(session, name, b"second") == [1]
        assert sum(b"second" in element for element in await session.peek(name, 0, 10)) == 1

    play(scenario)


def test_a_receiver_that_raises_costs_the_other_readers_nothing(play, name):
    class Faulty(Inbox):
        def deliver(self, first_tag, elements):
            raise RuntimeError("planted")

    async def scenario(broker, session):
        await session.declare_channel(name)
        (await (await open_session(broker)).read(name, Faulty())).grant(1)
        _, inbox = await read(session, name, 10)
        await send(session, name, b"a", b"b")
        await until(lambda: len(inbox.held) == 2 or inbox.error, timeout=10)
        assert sorted(inbox.held.values()) == [b"a", b"b"]

    play(scenario)


def test_a_damaged_channel_does_not_hide_that_a_commit_stored_nothing(play, redis, name):
    async def scenario(broker, session):
        await session.declare_channel(name)
        await session.declare_channel(f"{name}.damaged")
        await comes_to_rest(broker)
        redis.client().set(f"redmq:channel:{{/:{name}.damaged}}", "not a list")
        # As if by another broker, whose notice has yet to arrive.
        await records.amend(broker.link, records.next_entry(broker.topology.version, Change()), broker.node)
        good, bad = send(session, name, b"x"), send(session, f"{name}.damaged", b"x")
        try:
            assert await good == [1]
            assert isinstance((await bad)[0], Unavailable)
        finally:
            redis.client().delete(f"redmq:channel:{{/:{name}.damaged}}")
        assert len(await session.peek(name, 0, 10)) == 1

    play(scenario)


def test_a_send_that_a_later_channel_turned_away_is_not_confirmed(play, redis, name):
    async def scenario(broker, session):
        await session.declare_channel(name)
        redis.client().hset(f"redmq:state:{{/:{name}}}", "state", '{"born":1000000}')
        assert isinstance((await send(session, name, b"x"))[0], Unavailable)

    play(scenario)


def test_a_purge_makes_room_for_a_send_in_the_same_commit(play, name):
    async def scenario(broker, session):
        await session.declare_channel(name, {"max_bytes": 10})
        await send(session, name, b"x" * 10)
        broker.queues.open(session.vhost, name).request(Purge())
        assert await send(session, name, b"y" * 10) == [1]

    play(scenario)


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


def test_a_duplicate_that_is_sent_again_is_still_a_duplicate(play, name):
    async def scenario(broker, session):
        await send(session, name, b"first", extras=Extras(dedupe="key"))
        for _ in range(2):
            again = await open_session(broker, client=name)
            [duplicate] = await send(again, name, b"second", extras=Extras(dedupe="key"), first=1)
            assert duplicate.duplicate
            assert await send(again, name, b"third", first=2) == [1]
        assert len(await session.peek(name, 0, 10)) == 2

    play(scenario)


def test_settles_during_a_long_return_change_nothing(play, name):
    async def scenario(broker, session):
        await send(session, name, *[b"x"] * 2500)
        reader, inbox = await read(session, name, 2500)
        await until(lambda: len(inbox.held) == 2500)
        await comes_to_rest(broker)
        reader.leave()
        await asyncio.sleep(0)
        reader.ack([2500])
        await reader.close()
        [status] = await session.catalog.status([session.vhost.channel(name)])
        assert (status.stats.ready, status.stats.in_flight, status.stats.acked) == (2500, 0, 0)

    play(scenario)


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


def test_closed_connections_do_not_pile_up_sends_for_a_full_redis(play, redis, name, monkeypatch):
    monkeypatch.setattr(sender, "BROKER_QUEUE_BYTES", 5000)

    async def scenario(broker, session):
        await session.declare_channel(name)
        redis.client().config_set("maxmemory", 1)
        try:
            await broker.capacity.read()
            sent = []
            for _ in range(10):
                patient = await open_session(broker, patient=True)
                sent.append(send(patient, name, b"x" * 1000))
                await patient.close(clean=False)
            await until(lambda: broker.pending.queued_bytes <= 5000, timeout=10)
        finally:
            redis.client().config_set("maxmemory", 0)
        outcomes = [outcome for [outcome] in await asyncio.gather(*sent)]
        assert (outcomes.count(1), sum(isinstance(outcome, Full) for outcome in outcomes)) == (4, 6)

    play(scenario, wait_seconds=1)


def test_a_broker_that_finds_its_own_lease_gone_loses_no_message(play, redis, name):
    async def scenario(broker, session):
        await send(session, name, b"a", b"b")
        _, inbox = await read(session, name, 5)
        await until(lambda: len(inbox.held) == 2)
        # A reader of a broker that has gone makes the sweep ask for the leases, before this broker's next renewal.
        redis.client().hset(f"redmq:readers:{{/:{name}}}", "gone.1", "1 0 ")
        redis.client().hdel("redmq:leases:{%control}", broker.node)
        broker.sweeper.sweep_soon()
        await until(lambda: inbox.error, timeout=10)
        await comes_to_rest(broker)
        assert len(await session.peek(name, 0, 10)) == 2

    play(scenario, lease_seconds=20)


def test_a_damaged_channel_stops_no_listing(play, redis, name):
    async def scenario(broker, session):
        await send(session, name, b"x")
        await session.declare_channel(damaged := f"{name}.damaged")
        redis.client().set(f"redmq:channel:{{/:{damaged}}}", "not a list")
        found = await session.catalog.status([session.vhost.channel(each) for each in (damaged, name)])
        assert [status.stats.ready for status in found] == [0, 1]

    play(scenario)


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
        await broker.admin("guest").put_policy(PolicyRecord("/", name, f"^{name}", {"message-ttl": 1}))
        await send(session, name, b"x")
        await until(lambda: broker.counters.dead_lettered)
        await asyncio.sleep(0.1)
        assert [each for each in session.vhost.channels if each.startswith(name)] == [name, f"{name}.dead"]
        assert len(await session.peek(f"{name}.dead", 0, 10)) == 1

    play(scenario)
