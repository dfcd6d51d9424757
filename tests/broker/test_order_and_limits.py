import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import Client, Full, Invalid, NotFound
from tests.support.channels import bodies, browse, listed, put, take, wait_for_messages, waiting
from tests.support.wait import wait_until


def test_higher_priorities_go_first_and_equal_ones_keep_their_order(client, name):
    channel = client.channel(name, max_priority=5)
    priorities = [0, 2, 9, 0, 5, 2]
    channel.send_many((at, name, {"priority": priority}) for at, priority in enumerate(priorities))
    assert waiting(client, name) == [2, 4, 1, 5, 0, 3]
    assert bodies(take(channel, 6)) == [2, 4, 1, 5, 0, 3]


def test_one_dedupe_key_sent_four_times_is_stored_once(client, name):
    receipts = [client.send(n, name, dedupe="order-7") for n in range(4)]
    assert [receipt.duplicate for receipt in receipts] == [False, True, True, True]
    assert waiting(client, name) == [0]


def test_a_dedupe_key_is_per_channel_and_is_forgotten_after_its_window(server, client, name):
    client.channel(name, dedupe_window=0.1)
    client.send(1, name, dedupe="k")
    assert not client.send(1, f"{name}.other", dedupe="k").duplicate
    wait_until(lambda: not server.redis().exists(f"redmq:dedupe:{{/:{name}}}"))
    assert not client.send(2, name, dedupe="k").duplicate


def test_a_refused_send_does_not_use_up_its_dedupe_key(client, name):
    channel = client.channel(name, max_length=1)
    channel.send("first", name)
    with pytest.raises(Full):
        channel.send("second", name, dedupe="k")
    take(channel, 1)
    assert not channel.send("second", name, dedupe="k").duplicate


def test_a_full_channel_refuses_only_its_own_copy(client, name):
    client.declare_exchange(name, "fanout")
    small, large = client.channel(f"{name}.small", max_length=1), client.channel(f"{name}.large")
    small.bind(f"{name}@")
    large.bind(f"{name}@")
    client.send(1, f"{name}@")
    with pytest.raises(Full) as refusal:
        client.send(2, f"{name}@")
    assert (refusal.value.stored, refusal.value.refused) == ([large.name], [small.name])
    assert (waiting(client, small.name), waiting(client, large.name)) == ([1], [1, 2])


def test_delayed_messages_count_against_the_length(client, name):
    client.channel(name, max_length=1).send(1, name, delay=3600)
    with pytest.raises(Full):
        client.send(2, name, delay=3600)


def test_a_limit_in_bytes_counts_bodies(client, name):
    channel = client.channel(name, max_bytes=10)
    put(channel, [b"12345", b"6789"])
    with pytest.raises(Full):
        channel.send(b"xx", name)
    assert channel.send(b"x", name).routed == 1


def test_drop_oldest_dead_letters_the_oldest_whatever_its_priority(client, name):
    channel = client.channel(name, max_length=2, overflow="drop-oldest")
    channel.send_many((at, name, {"priority": priority}) for at, priority in enumerate([0, 1, 9, 0]))
    assert waiting(client, name) == [2, 3]
    dead = wait_for_messages(client, f"{name}.dead", 2)
    assert [(message.body, message.death.reason) for message in dead] == [(0, "overflow"), (1, "overflow")]


def test_a_lowered_limit_applies_to_what_the_channel_holds_and_other_options_stay(client, name):
    put(client.channel(name, overflow="drop-oldest"), range(2500))
    client.channel(name, max_length=3)
    assert bodies(wait_for_messages(client, f"{name}.dead", 2497)) == list(range(2497))
    assert waiting(client, name) == [2497, 2498, 2499]


@pytest.mark.parametrize("option", [{"max_attempts": 0}, {"overflow": "explode"}, {"colour": 1}, {"dead_letter": "@"}])
def test_a_bad_option_creates_nothing(client, name, option):
    with pytest.raises(Invalid):
        client.channel(name, **option)
    assert listed(client, name) is None


def test_idle_readers_take_turns(server, client, name):
    client.channel(name)
    with Client(server.url) as first, Client(server.url) as second, ThreadPoolExecutor() as pool:
        shares = [pool.submit(take, each.channel(name, prefetch=10), 5) for each in (first, second)]
        wait_until(lambda: listed(client, name)["readers"] == 2)
        time.sleep(0.3)
        for n in range(10):
            client.send(n, name)
        assert sorted(bodies(share.result()) for share in shares) == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]


def test_a_single_active_reader_gets_everything_until_it_leaves(server, client, name):
    put(client.channel(name, single_active=True), range(6))
    with Client(server.url) as second:
        with Client(server.url) as first:
            loop = first.channel(name, prefetch=2).messages()
            next(loop).ack()
            standby = second.channel(name)
            assert standby.receive(0.3) is None
            next(loop).ack()
        assert bodies(take(standby, 4)) == [2, 3, 4, 5]


def test_a_reader_is_told_when_its_channel_is_deleted_and_no_key_remains(server, client, name):
    channel = client.channel(name)
    channel.send_many([(1, name), (2, name, {"ttl": 99, "dedupe": "k", "delay": 99})])
    with Client(server.url) as other, pytest.raises(NotFound, match="deleted"):
        for _ in other.channel(name).messages(idle=30):
            client.delete_channel(name)
    wait_until(lambda: list(server.redis().scan_iter(f"*{name}*")) == [])
    assert client.channel(name).receive(0) is None


def test_a_private_channel_is_never_recreated_by_a_late_send(client):
    with client.channel() as private:
        pass
    assert client.send("late", private.name, mandatory=False).routed == 0
    assert listed(client, private.name) is None


def test_a_long_channel_is_browsed_in_pages_from_anywhere(client, name):
    client.send_many((n, name, {"ttl": 3600} if n % 7 == 0 else {}) for n in range(5000))
    assert bodies(client.peek(name, 4321, 5)) == [4321, 4322, 4323, 4324, 4325]
    assert len(client.peek(name, 0, 10**6)) == 500
    assert waiting(client, name) == list(range(5000))


def test_a_fan_out_too_large_for_one_commit_arrives_whole_and_in_order(client, name):
    client.declare_exchange(name, "fanout")
    names = [f"{name}.{n}" for n in range(20)]
    for each in names:
        client.bind(f"{name}@", channel=each)
    client.send_many((bytes([n]) * 50_000, f"{name}@") for n in range(30))
    for each in names:
        assert [message.raw[0] for message in browse(client, each)] == list(range(30))
        client.delete_channel(each)


def test_a_misspelt_overflow_is_answered_with_its_values(client, name):
    with pytest.raises(Invalid, match="reject, drop-oldest, reject-dead-letter"):
        client.channel(name, overflow="drop_oldest")
