"""Bodies that go round Lua: pushed ahead of the commit script, and taken a list at a time."""

import asyncio
import random

import pytest

from redmq_client import AsyncClient, Client
from redmq_server.model.elements import as_elements, decode_element
from tests.broker.inside import comes_to_rest, open_session, read, running, send, until
from tests.broker.test_held_lists import repeat_commits
from tests.support.channels import bodies, counts, listed, take
from tests.support.redis import RedisServer
from tests.support.wait import wait_until

SIZE = 4000


def numbered(count, first=0):
    return [(b"<body %06d>" % number).ljust(SIZE, b".") for number in range(first, first + count)]


def calls(redis, command):
    return redis.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


@pytest.mark.parametrize("backlog", [False, True])
def test_each_body_is_logged_once_from_send_to_ack(tmp_path, backlog):
    sent = numbered(1000)

    async def scenario(redis):
        async with running(redis) as broker:
            session = await open_session(broker)
            await session.declare_channel("jobs", {})
            if backlog:
                await send(session, "jobs", *sent)
            reader, inbox = await read(session, "jobs", 0)
            for at in range(0, len(sent), 100):
                reader.grant(100)
                if not backlog:
                    await send(session, "jobs", *sent[at : at + 100])
                await until(lambda: len(inbox.held) == 100)
                assert list(inbox.held.values()) == sent[at : at + 100]
                reader.ack(list(inbox.held))
                inbox.held.clear()
                await reader.flush()

    with RedisServer(tmp_path) as redis:
        asyncio.run(scenario(redis))
        assert sum(path.read_bytes().count(b"<body ") for path in redis.directory.rglob("*.aof")) == len(sent)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_redis_agrees_with_a_model_through_pushes_bulk_takes_and_faults(tmp_path, caplog, seed):
    chance, key = random.Random(seed), "redmq:channel:{/:jobs}"

    async def scenario(redis, raw):
        async with running(redis) as broker, running(redis) as other:
            session, elsewhere = await open_session(broker), await open_session(other)
            await session.declare_channel("jobs", {"max_attempts": None})
            repeat_commits(broker.link, random.Random(seed))
            readers = [await read(session, "jobs", 0) for _ in range(3)]
            unsettled, sent, exact = set(), 0, True
            for step in range(120):
                reader, inbox = readers[at := chance.randrange(3)]
                action = chance.choice(["send", "grant", "settle"] * 6 + ["stale", "evict", "purge", "foreign"])
                # It opens with a reader that takes the whole list, which is rare once there is a backlog.
                action = action if step else "send"
                if action == "stale":
                    await elsewhere.declare_channel(f"other{step}", {})
                if action in ("send", "stale"):
                    count = chance.choice([3, 90, 300]) if step else 40
                    new = [body[: chance.randrange(20, SIZE)] for body in numbered(count, sent)]
                    sent += len(new)
                    unsettled.update(new)
                    reader.grant(chance.choice([0, 40]) if step else 40)
                    await send(session, "jobs", *new)
                elif action == "grant":
                    for each, _ in chance.sample(readers, chance.choice([1, 1, 2])):
                        each.grant(chance.choice([2, 30, 120]))
                elif action == "settle":
                    tags = chance.sample(sorted(inbox.held), chance.randint(0, len(inbox.held)))
                    settled = [inbox.held.pop(tag) for tag in tags]
                    reader.requeue(tags[:2])
                    reader.ack(tags[2:])
                    unsettled.difference_update(settled[2:])
                    await reader.flush()
                elif action == "evict":
                    await broker.queues.open(session.vhost, "jobs").evict([reader.id])
                    await reader.close()
                    readers[at] = await read(session, "jobs", 0)
                elif action == "purge":
                    unsettled = {body for _, each in readers for body in each.held.values()}
                    await session.purge("jobs")
                elif step > 90:
                    # Redis counts no bytes for what another program pushes.
                    raw.rpush(key, item := b"foreign %d" % step)
                    unsettled.add(item)
                    exact = False
                await comes_to_rest(broker)
                ready = [decode_element(each).content.body for each in as_elements(raw.lrange(key, 0, -1))[0]]
                held = [body for _, each in readers for body in each.held.values()]
                assert sorted(ready + held) == sorted(unsettled), (step, action)
                [status] = await session.catalog.status([session.vhost.channel("jobs")])
                assert (status.stats.ready, status.stats.in_flight) == (len(ready), len(held)), (step, action)
                assert not exact or status.stats.bytes == sum(map(len, ready)), (step, action)

    with RedisServer(tmp_path) as redis, redis.client() as raw:
        asyncio.run(scenario(redis, raw))
        assert [command for command in ("exec", "sort", "rename") if not calls(redis, command)] == []
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_flush_of_scripts_before_a_push_doubles_nothing(play, redis, name):
    async def scenario(_, session):
        for at in range(3):
            redis.command("SCRIPT", "FLUSH")
            await send(session, name, *numbered(100, 100 * at))

    play(scenario)
    stored = redis.client().lrange(f"redmq:channel:{{/:{name}}}", 0, -1)
    assert [decode_element(each).content.body for each in stored] == numbered(300)
    assert calls(redis, "exec") >= 3


def test_acks_go_on_when_redis_refuses_a_multi_for_memory(tmp_path):
    async def scenario(redis):
        async with running(redis) as broker:
            session = await open_session(broker)
            await send(session, "jobs", *numbered(100))
            reader, inbox = await read(session, "jobs", 100)
            await until(lambda: len(inbox.held) == 100)
            redis.command("CONFIG", "SET", "maxmemory", "1")
            reader.ack(list(inbox.held))
            await send(session, "jobs", *numbered(100, 100))
            await reader.flush()
            assert "errorstat_EXECABORT" in redis.info("errorstats")
            [status] = await session.catalog.status([session.vhost.channel("jobs")])
            assert (status.stats.acked, status.stats.ready) == (100, 100)

    with RedisServer(tmp_path) as redis:
        asyncio.run(scenario(redis))


@pytest.mark.parametrize("denied", ["sort", "multi", pytest.param("exec", marks=pytest.mark.slow)])
def test_a_redis_user_who_lacks_a_command_of_the_bulk_paths_is_served(start_pair, denied):
    _, server = start_pair(f"user default on nopass ~* &* +@all -{denied}")
    sent = numbered(600)
    with Client(server.url, timeout=5) as client:
        client.send_many((body, "jobs") for body in sent)
        with client.channel("jobs", prefetch=50) as channel:
            assert bodies(take(channel, 500)) == sent[:500]
        wait_until(lambda: counts(client, "jobs") == (100, 0))
        assert listed(client, "jobs")["bytes"] == 100 * SIZE


def test_many_single_sends_in_one_commit_write_their_senders_record_once(start_pair):
    async def send_at_once():
        async with AsyncClient(server.url) as client:
            await asyncio.gather(*(client.send(number, "jobs") for number in range(3000)))

    redis, server = start_pair("auto-aof-rewrite-percentage 0")
    asyncio.run(send_at_once())
    assert redis.info("persistence")["aof_current_size"] < 3000 * 2000
