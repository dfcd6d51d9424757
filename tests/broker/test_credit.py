"""Readers are served as their credit allows, and a broker with nothing to do rests."""

import asyncio
import gc

from redmq_server.broker import Credit
from redmq_server.store.results import ReaderResult
from tests.broker.inside import Inbox, comes_to_rest, read, send, until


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
