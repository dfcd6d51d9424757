"""Groups beside the other features of a channel. test_group_order.py has them under load and through faults."""

import random

import pika
import pytest

from redmq_client import Client, Full, Invalid
from tests.jobs.helpers import drain, figures, keys_of, receive_all, send_groups
from tests.support.channels import listed, take, wait_for_messages, waiting
from tests.support.wait import wait_until


def test_a_group_has_one_message_out_at_a_time_while_others_go_on(client, name):
    channel = client.channel(name)
    send_groups(channel, "a1", "a2", "b1", "-1", "a3", "-2")
    out = receive_all(channel)
    assert list(out) == ["a1", "b1", "-1", "-2"]
    assert (out["a1"].group, out["-1"].group) == ("a", None)
    assert figures(client, name, "ready", "blocked", "groups", "in_flight", "bytes") == (2, 2, 2, 4, 4)
    out["a1"].ack()
    assert list(receive_all(channel)) == ["a2"]


def test_groups_take_turns(client, name):
    channel = client.channel(name)
    send_groups(channel, "a1", "a2", "a3", "b1", "b2", "c1")
    assert drain(channel) == ["a1", "b1", "c1", "a2", "b2", "a3"]


@pytest.mark.parametrize("group", ["ü 1 2", "0 0", "x" * 255, '"\\'])
def test_any_text_is_a_group_and_large_bodies_keep_it(client, name, group):
    channel = client.channel(name)
    sent = [b"small", b"x" * 100_000, b"last"]
    channel.send_many(((body, name) for body in sent), group=group)
    assert {message.group for message in client.peek(name)} == {group}
    assert figures(client, name, "blocked") == (2,)
    assert drain(channel) == sent


@pytest.mark.parametrize("group", ["", "x" * 256, 7])
def test_a_bad_group_is_refused(client, name, group):
    channel = client.channel(name)
    with pytest.raises(Invalid, match="group"):
        channel.send("x", name, group=group)
    assert waiting(client, name) == []


def test_a_group_in_backoff_keeps_its_order_and_holds_up_no_other(timed, user, name):
    channel = user.channel(name, backoff=60)
    send_groups(channel, "o-created", "o-paid", "o-shipped", "p1", "p2")
    channel.receive(5).retry()
    assert drain(channel) == ["p1", "p2"]
    timed.advance(80)
    assert drain(channel) == ["o-created", "o-paid", "o-shipped"]


def test_a_deep_group_is_not_in_the_way_of_a_later_one(client, name):
    channel = client.channel(name)
    channel.send_many(((n, name) for n in range(20_000)), group="deep")
    send_groups(channel, "late")
    assert list(receive_all(channel)) == [0, "late"]


def test_acks_that_free_more_bytes_than_one_commit_may_move_free_every_group(client, name):
    channel = client.channel(name)
    send_groups(channel, *(f"{group}1" for group in "abcdef"))
    channel.send_many((bytes(3 * 2**20), name, {"group": group}) for group in "abcdef")
    for message in receive_all(channel).values():
        message.ack()
    wait_until(lambda: figures(client, name, "ready", "blocked") == (6, 0))
    assert [message.group for message in take(channel, 6)] == list("abcdef")


def test_a_dead_letter_frees_its_group_and_a_replay_joins_it_at_the_back(client, name):
    channel = client.channel(name, max_attempts=1)
    send_groups(channel, "a1", "a2", "a3", "a4")
    channel.receive(5).reject()
    channel.receive(5).retry()
    dead = wait_for_messages(client, f"{name}.dead", 2)
    assert [message.group for message in dead] == ["a", "a"]
    assert figures(client, f"{name}.dead", "blocked") == (0,)
    client.replay(f"{name}.dead")
    assert figures(client, name, "ready", "blocked") == (4, 3)
    assert drain(channel) == ["a3", "a4", "a1", "a2"]


def test_letters_behind_their_group_can_be_replayed_by_id_or_all_together(client, name):
    morgue = client.channel(f"{name}-morgue")
    channel = client.channel(name, dead_letter=morgue.name)
    ids = send_groups(channel, "a1", "a2", "a3", "a4", "a5")
    for _ in ids:
        channel.receive(5).reject()
    wait_for_messages(client, morgue.name, 5)
    assert client.replay(morgue.name, ids=[ids[2]])["replayed"] == 1
    assert figures(client, morgue.name, "ready", "blocked") == (4, 3)
    assert client.replay(morgue.name)["replayed"] == 4
    assert drain(channel) == ["a3", "a1", "a2", "a4", "a5"]


def test_priority_orders_groups_and_not_the_messages_of_one(client, name):
    channel = client.channel(name)
    send_groups(channel, "a1", "b1")
    send_groups(channel, "a2", "c1", priority=5)
    assert drain(channel) == ["c1", "a1", "a2", "b1"]


def test_a_delayed_message_joins_its_group_when_it_is_due(timed, user, name):
    channel = user.channel(name)
    send_groups(channel, "a-late", delay=60)
    send_groups(channel, "a1", "a2")
    first = channel.receive(5)
    timed.advance(61)
    assert receive_all(channel) == {}
    first.ack()
    assert drain(channel) == ["a2", "a-late"]


def test_blocked_messages_count_against_limits(client, name):
    channel = client.channel(name, max_length=2, overflow="reject-dead-letter")
    send_groups(channel, "a1", "a2")
    with pytest.raises(Full):
        send_groups(channel, "a3")
    assert list(receive_all(channel)) == ["a1"]
    by_size = client.channel(f"{name}-bytes", max_bytes=5)
    send_groups(by_size, "a1", "a2")
    with pytest.raises(Full):
        send_groups(by_size, "a3")


def test_drop_oldest_drops_first_and_blocked_messages_alike(client, name):
    channel = client.channel(name, max_length=2, overflow="drop-oldest")
    send_groups(channel, "a1", "a2", "a3")
    held = channel.receive(5)
    send_groups(channel, "a4", "a5", "a6")
    assert (held.body, receive_all(channel)) == ("a2", {})
    held.ack()
    assert drain(channel) == ["a5", "a6"]
    assert [message.body for message in wait_for_messages(client, f"{name}.dead", 3)] == ["a1", "a3", "a4"]


def test_a_channels_ttl_reaches_blocked_messages_and_those_that_were(timed, user, name):
    channel = user.channel(name, ttl=100)
    send_groups(channel, "a1", "a2", "b1", "b2")
    out = receive_all(channel)
    timed.advance(60)
    send_groups(channel, "-young", "a3")
    out["b1"].ack()
    channel.flush()
    timed.advance(60)
    assert sorted(waiting(user, f"{name}.dead")) == ["a2", "b2"]
    out["a1"].ack()
    assert drain(channel) == ["-young", "a3"]


@pytest.mark.parametrize("seed", range(3))
def test_messages_expire_from_anywhere_in_a_group(timed, timed_redis, user, name, seed):
    chance, channel = random.Random(seed), user.channel(name, dead_letter=False)
    left = [(n, chance.choice([None, 100, 200, 200, 300, 300])) for n in range(80)]
    channel.send_many((n, name, {"ttl": ttl, "group": "a"}) for n, ttl in left)
    for age in (100, 200, 300):
        held = channel.receive(5)
        assert held.body == left.pop(0)[0]
        timed.advance(100)
        left = [(n, ttl) for n, ttl in left if ttl != age]
        assert waiting(user, name) == [n for n, _ in left]
        held.ack()
    assert drain(channel) == [n for n, _ in left]
    assert keys_of(timed_redis.client(), name) <= {"state", "readers"}


def test_a_purge_keeps_later_messages_behind_the_one_in_flight(client, name):
    channel = client.channel(name, backoff=600)
    send_groups(channel, "a1", "a2", "b1", "b2", "c1", "c2")
    held = channel.receive(5)
    channel.receive(5).retry()
    channel.flush()
    assert client.purge(name) == 5
    send_groups(channel, "a3", "b3", "c3")
    assert drain(channel) == ["b3", "c3"]
    held.ack()
    assert drain(channel) == ["a3"]
    assert figures(client, name, "groups") == (0,)


def test_empty_groups_and_deleted_channels_leave_nothing(timed_redis, user, name):
    redis, channel = timed_redis.client(), user.channel(name)
    channel.send_many((n, name, {"group": str(n % 50)}) for n in range(150))
    for message in channel.messages(limit=150, idle=30):
        message.ack()
    channel.flush()
    assert keys_of(redis, name) <= {"state", "readers"}
    send_groups(channel, "a1", "a2", ttl=600)
    channel.receive(5)
    assert {"groups", "working", "blocked", "blocked-order", "blocked-expiry"} <= keys_of(redis, name)
    user.delete_channel(name)
    wait_until(lambda: keys_of(redis, name) == set())


def test_a_group_goes_on_after_a_plain_redis_client_has_popped_its_first(timed_redis, user, name):
    channel = user.channel(name)
    send_groups(channel, "a1", "a2")
    assert timed_redis.client().lpop(f"redmq:channel:{{/:{name}}}")
    assert drain(channel) == ["a2"]


def test_a_reader_that_leaves_returns_the_first_message_and_not_the_group(server, client, name):
    channel = client.channel(name)
    send_groups(channel, "a1", "a2")
    with Client(server.url) as other:
        assert other.channel(name).receive(5).body == "a1"
    wait_until(lambda: listed(client, name)["in_flight"] == 0)
    assert list(receive_all(channel)) == ["a1"]


def test_amqp_clients_send_and_read_groups_and_blind_copies_stay_hidden(server, name):
    with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
        amqp = connection.channel()
        amqp.queue_declare(name)
        amqp.confirm_delivery()
        for body in (b"1", b"2"):
            amqp.basic_publish("", name, body, pika.BasicProperties(headers={"x-group": "a", "BCC": ["secret"]}))
        with Client(server.url) as client:
            assert "secret" not in repr(client.call("PEEK", name, 0, 5))
        method, properties, body = amqp.basic_get(name)
        assert (body, properties.headers, method.message_count) == (b"1", {"x-group": "a"}, 1)
        assert amqp.basic_get(name)[0] is None
        amqp.basic_ack(method.delivery_tag)
        assert amqp.basic_get(name)[2] == b"2"
