"""A channel that is mostly in the archive is like any other to its senders and readers."""

import contextlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from redis import OutOfMemoryError

from redmq_client import Client, Full
from tests.archive.backlog import (
    COUNT,
    SIZE,
    archived,
    body,
    drain,
    files,
    fill,
    number,
    send,
    still_sending,
    wait_until_empty,
    wait_until_tidy,
)
from tests.support.channels import browse, listed, ready, reject_all
from tests.support.wait import wait_until


def test_nothing_is_archived_while_redis_has_room(client, server, name):
    send(client, name, range(500))
    assert drain(client, name, 500) == list(range(500))
    assert not files(server.archive)


def test_a_backlog_larger_than_redis_keeps_its_order_ids_counts_and_age(client, server, name):
    send(client, name, [0])
    [first] = client.peek(name)
    send(client, name, range(1, COUNT))
    row = listed(client, name)
    assert (row["ready"], row["bytes"]) == (COUNT, COUNT * SIZE)
    assert COUNT / 3 < row["archived"] < COUNT
    assert row["age"] > 0
    waiting = browse(client, name)
    assert list(map(number, waiting)) == list(range(COUNT))
    assert waiting[0].id == first.id
    wait_until_tidy(server.redis(), server.archive)

    with client.channel(name) as channel:
        for message, peeked in zip(channel.messages(limit=COUNT, idle=30), waiting, strict=True):
            assert (message.id, message.body, message.attempt) == (peeked.id, peeked.body, 1)
            message.ack()
    row = listed(client, name)
    assert (row["ready"], row["bytes"], row["archived"]) == (0, 0, 0)
    wait_until_empty(server.redis(), server.archive)


def test_a_reader_and_a_sender_at_once_keep_the_order(client, server, name):
    fill(client, name)
    with Client(server.url) as other:
        sending = threading.Thread(target=send, args=(other, name, range(COUNT, 2 * COUNT)))
        sending.start()
        assert drain(client, name, 2 * COUNT) == list(range(2 * COUNT))
        sending.join()
    wait_until_empty(server.redis(), server.archive)


def test_a_plain_redis_client_pops_everything_in_order(client, server, name):
    fill(client, name)
    redis, key = server.redis(), f"redmq:channel:{{/:{name}}}"
    for expected in range(COUNT):
        assert body(expected) in redis.blpop(key, timeout=30)[1]
    assert ready(client, name) == 0
    wait_until_empty(redis, server.archive)


def test_a_get_never_finds_the_channel_empty_before_its_end(client, server, name):
    send(client, name, range(300), size=2**16)
    wait_until(lambda: archived(client, name))
    with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
        channel = connection.channel()
        taken = iter(lambda: channel.basic_get(name, auto_ack=True)[2], None)
        assert list(map(number, taken)) == list(range(300))


def test_messages_of_very_different_sizes_keep_their_order(client, name):
    sizes = random.Random(2).choices([16, 1000, 600_000], [60, 39, 1], k=3000)
    client.send_many((body(at, size), name) for at, size in enumerate(sizes))
    assert archived(client, name)
    assert listed(client, name)["bytes"] == sum(sizes)
    assert drain(client, name, len(sizes)) == list(range(len(sizes)))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"priority": 1}])
def test_messages_that_are_each_an_eighth_of_redis(client, name, options):
    def large(at):
        return body(at) * 512

    for at in range(10):
        for each in ("a", "b"):
            client.send(large(at), f"{name}.{each}", **options)
    for each, at in itertools.product(("a", "b"), range(10)):
        with client.channel(f"{name}.{each}") as channel, channel.receive(timeout=30) as message:
            assert message.body == large(at)


@pytest.mark.slow
def test_many_channels_share_redis(client, name):
    names = [f"{name}.{each}" for each in range(40)]
    client.send_many((body(at), each) for at in range(150) for each in names)
    assert all(drain(client, each, 150) == list(range(150)) for each in names)


@pytest.mark.slow
def test_channels_whose_headers_outweigh_their_bodies_are_archived(client, name):
    names = [f"{name}.{each}" for each in range(24)]
    client.send_many(((body(at, 16), each) for at in range(200) for each in names), headers={"task": "x" * 4000})
    assert all(drain(client, each, 200) == list(range(200)) for each in names)


def test_messages_that_come_back_go_ahead_of_the_archive(client, name):
    fill(client, name)
    with client.channel(name) as channel:
        held = list(channel.messages(limit=700))
        assert list(map(number, held)) == list(range(700))
    assert drain(client, name, COUNT) == list(range(COUNT))


@pytest.mark.parametrize("way", ["purge", "delete_channel"])
def test_a_purge_or_a_deletion_frees_the_space(client, server, name, way):
    fill(client, name)
    assert getattr(client, way)(name) == COUNT
    wait_until_empty(server.redis(), server.archive)
    send(client, name, [7])
    assert list(map(number, browse(client, name))) == [7]


def test_a_limit_counts_what_is_archived(client, name):
    client.channel(name, max_length=COUNT).close()
    fill(client, name)
    with pytest.raises(Full):
        client.send(b"", name)
    assert drain(client, name, 1) == [0]
    client.send(b"", name)


@pytest.mark.parametrize("options", [{}, pytest.param({"priority": 3}, marks=pytest.mark.slow)])
def test_drop_oldest_goes_on_into_the_archive(client, name, options):
    client.channel(name, max_bytes=COUNT * SIZE, overflow="drop-oldest", dead_letter=False).close()
    fill(client, name, **options)
    send(client, name, range(COUNT, COUNT + 4000), **options)
    wait_until(lambda: ready(client, name) == COUNT)
    assert drain(client, name, COUNT) == list(range(4000, COUNT + 4000))


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_archived_messages_expire_in_order_into_an_archived_dead_letter_channel(client, name, own):
    client.channel(name, ttl=None if own else 3).close()
    send(client, name, range(COUNT), **({"ttl": 3} if own else {}))
    wait_until(lambda: ready(client, f"{name}.dead") == COUNT, timeout=60)
    assert ready(client, name) == 0
    assert archived(client, f"{name}.dead")
    assert drain(client, f"{name}.dead", COUNT) == list(range(COUNT))


@pytest.mark.slow
def test_messages_expire_out_of_the_middle_of_segments(client, name):
    client.channel(name, dead_letter=False).close()
    for first in range(0, 4000, 20):
        send(client, name, range(first, first + 20), ttl=3 if first % 40 else 3600)
    wait_until(lambda: ready(client, name) == 2000, timeout=60)
    assert drain(client, name, 2000) == [each for each in range(4000) if each % 40 < 20]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"priority": 3}])
def test_archived_dead_letters_are_replayed_by_id_and_all_together(client, name, options):
    fill(client, name, **options)
    with client.channel(name) as channel:
        reject_all(channel, COUNT)
    dead = f"{name}.dead"
    wait_until(lambda: ready(client, dead) == COUNT)
    assert archived(client, dead)
    chosen = [3, 1500, 1501, 3000, COUNT - 2, COUNT - 1]
    ids = [client.peek(dead, at, 1)[0].id for at in chosen]
    client.replay(dead, ids)
    assert sorted(drain(client, name, len(chosen))) == chosen
    rest = [each for each in range(COUNT) if each not in chosen]
    assert list(map(number, browse(client, dead))) == rest
    assert listed(client, dead)["bytes"] == len(rest) * SIZE
    client.replay(dead)
    assert ready(client, dead) == 0
    assert drain(client, name, len(rest)) == rest


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"ttl": 3600}], ids=["plain", "ranked"])
def test_a_replay_by_id_finds_a_message_on_its_way_to_the_archive(client, server, name, options):
    draw = random.Random(1)
    with still_sending(server, name, 6 * COUNT, [options]) as sending:
        while not sending.done():
            [chosen] = client.peek(name, max(0, ready(client, name) - draw.randint(1, 1500)), 1)
            assert client.replay(name, chosen.id)["error"] == f"message {chosen.id} is not a dead letter"


@pytest.mark.slow
def test_dead_letters_that_have_filled_redis_move_on_into_the_archive(server, client, name):
    """Their channel is too small to archive, and would count as too large to take more."""
    send(client, name, range(1500))
    dead, done = f"{name}.dead", threading.Event()

    def keep_redis_short(redis):
        while not done.wait(0.002):
            memory = redis.info("memory")
            if (room := int(0.94 * memory["maxmemory"]) - memory["used_memory"]) > 0:
                with contextlib.suppress(OutOfMemoryError):
                    redis.rpush(f"{{/:{name}}}", bytes(min(room, 2**14)))
        redis.delete(f"{{/:{name}}}")

    with client.channel(name, prefetch=1500) as channel, server.redis() as redis, ThreadPoolExecutor(1) as thread:
        held = list(channel.messages(limit=1500))
        thread.submit(keep_redis_short, redis)
        try:
            wait_until(lambda: f"largest channels are: {name!r}" in server.log)
            for message in held:
                message.reject()
            wait_until(lambda: [row["ready"] for row in client.channels() if row["name"] == dead] == [1500], 20)
        finally:
            done.set()


@pytest.mark.slow
def test_what_cannot_be_archived_counts_against_its_own_channel(client, name):
    fill(client, name)
    with pytest.raises(Full):
        for first in itertools.count(0, 50):
            send(client, f"{name}.later", range(first, first + 50), delay=3600)
    send(client, f"{name}.other", [1])
    assert drain(client, name, COUNT) == list(range(COUNT))


@pytest.mark.slow
def test_readers_that_retry_everything_cannot_pull_the_archive_into_redis(client, name):
    fill(client, name)
    with client.channel(name) as channel:
        retried = 0
        while message := channel.receive(timeout=2):
            message.retry(delay=3600)
            retried += 1
    row = listed(client, name)
    assert (row["ready"], row["delayed"]) == (COUNT - retried, retried)
    assert row["archived"]
    send(client, f"{name}.other", [1])
