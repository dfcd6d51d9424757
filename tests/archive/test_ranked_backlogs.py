"""Messages with a priority, a TTL or a group keep their order through the archive."""

import itertools
import random

import pika
import pytest

from redmq_server.store.archive.layout import PAGE
from tests.archive.backlog import (
    COUNT,
    archived,
    body,
    drain,
    files,
    fill,
    number,
    send,
    still_sending,
    wait_until_empty,
)
from tests.support.channels import browse, listed
from tests.support.wait import wait_until


def test_priorities_and_ttls_among_plain_messages_keep_their_order(client, server, name):
    draw, sent = random.Random(3), []
    kinds = [{}, {}, {"ttl": 3600}, {"priority": 1}, {"priority": 7, "ttl": 3600}]
    while len(sent) < COUNT:
        options, count = draw.choice(kinds), draw.choice([1, 5, 40])
        send(client, name, range(len(sent), len(sent) + count), **options)
        sent += [options.get("priority", 0)] * count
    expected = sorted(range(len(sent)), key=lambda at: -sent[at])
    assert listed(client, name)["ready"] == len(sent)
    assert archived(client, name) > COUNT / 3
    assert list(map(number, browse(client, name))) == expected
    assert list(map(number, client.peek(name, 4321, 1))) == [expected[4321]]
    assert drain(client, name, len(sent)) == expected
    wait_until_empty(server.redis(), server.archive)


def test_an_amqp_backlog_whose_messages_all_have_a_priority_and_an_expiration(client, server, name):
    with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
        channel = connection.channel()
        channel.queue_declare(name, durable=True, arguments={"x-max-priority": 9})
        for at in range(3000):
            channel.basic_publish("", name, body(at), pika.BasicProperties(priority=at % 3, expiration="3600000"))
        wait_until(lambda: channel.queue_declare(name, passive=True).method.message_count == 3000)
        assert archived(client, name) > 1000
        channel.basic_qos(prefetch_count=200)
        taken = []
        for method, properties, data in itertools.islice(channel.consume(name, inactivity_timeout=30), 3000):
            taken.append((number(data), properties.priority, properties.expiration))
            channel.basic_ack(method.delivery_tag)
    assert taken == [(at, priority, "3600000") for priority in (2, 1, 0) for at in range(priority, 3000, 3)]


@pytest.mark.slow
def test_groups_keep_their_order_when_their_first_messages_are_archived(client, name):
    for at in range(600):
        client.send(body(at, 2**15), name, group=str(at % 500))
    assert archived(client, name)
    assert drain(client, name, 600) == list(range(600))


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_any_mix_of_sends_takes_and_returns_matches_a_sorted_list(client, server, name, seed):
    draw, waiting, numbers, deepest = random.Random(seed), [], itertools.count(), 0
    kinds = [{}] * 3 + [{"ttl": 3600}, {"priority": 1}, {"priority": 2, "ttl": 3600}][: seed + 1]
    client.channel(name).close()
    for _ in range(80):
        count = draw.choice([1, 3, 30, 200])
        match draw.choices(["send", "take", "return", "peek"], [5 if len(waiting) < 1200 else 1, 2, 1, 1]):
            case ["send"]:
                options, sent = draw.choice(kinds), list(itertools.islice(numbers, count))
                send(client, name, sent, size=draw.choice([2**13, 2**14]), **options)
                waiting = sorted(waiting + [(-options.get("priority", 0), each) for each in sent])
            case ["take"] if waiting:
                taken, waiting = waiting[:count], waiting[count:]
                assert drain(client, name, len(taken)) == [each for _, each in taken]
            case ["return"] if waiting:
                with client.channel(name) as channel:
                    held = channel.messages(limit=min(count, 60, len(waiting)), idle=30)
                    assert list(map(number, held)) == [each for _, each in waiting[: min(count, 60)]]
            case ["peek"] if waiting:
                page = client.peek(name, start := draw.randrange(len(waiting)), 5)
                assert page
                assert list(map(number, page)) == [each for _, each in waiting[start : start + len(page)]]
        row = listed(client, name)
        assert row["ready"] == len(waiting)
        deepest = max(deepest, row["archived"])
    assert deepest
    assert drain(client, name, len(waiting)) == [each for _, each in waiting]
    wait_until_empty(server.redis(), server.archive)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [[{}], [{"ttl": 3600}], [{}, {"ttl": 3600}]], ids=["plain", "ranked", "mixed"])
def test_a_peek_is_not_shifted_by_moves_in_its_midst(client, server, name, kinds):
    draw, total = random.Random(4), 12 * COUNT

    def check(start):
        page = list(map(number, client.peek(name, start, 50)))
        assert page == list(range(start, start + max(1, len(page))))

    with still_sending(server, name, total, kinds) as sending:
        while not sending.done():
            check(max(0, listed(client, name)["ready"] - draw.randint(1, 1500)))
    # So that each kind has more segments than one script goes through.
    assert len(files(server.archive)) > 2 * PAGE
    for start in range(0, total, 997):
        check(start)


@pytest.mark.slow
def test_an_urgent_message_overtakes_the_archive(client, name):
    fill(client, name, priority=1)
    send(client, name, [COUNT], priority=2)
    assert drain(client, name, COUNT + 1) == [COUNT, *range(COUNT)]
