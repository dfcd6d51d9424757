import pytest

from tests.support.channels import bodies, listed, put, reject_all, take, wait_for_messages, waiting
from tests.support.wait import wait_until


def test_a_dead_letter_address_fans_out_like_any_other(client, name):
    client.declare_exchange(name, "topic")
    for watcher in ("a", "b"):
        client.channel(f"{name}.{watcher}").bind(f"{name}@failed.#")
    channel = client.channel(name, dead_letter=f"{name}@failed.orders")
    channel.send({"n": 1}, name, headers={"h": "v"}, priority=3)
    reject_all(channel, 1)
    for watcher in ("a", "b"):
        [dead] = wait_for_messages(client, f"{name}.{watcher}", 1)
        assert (dead.body, dead.address, dead.headers["h"]) == ({"n": 1}, f"{name}@failed.orders", "v")
        assert (dead.death.reason, dead.death.error, dead.priority) == ("rejected", "no good", 3)


@pytest.mark.parametrize("address", ["direct@nobody-binds-this", "no-such-exchange@x", "broadcast@nobody-listens"])
def test_a_dead_letter_that_no_channel_takes_is_kept_beside_its_channel(client, name, address):
    channel = client.channel(name, dead_letter=address)
    put(channel, "abc")
    reject_all(channel, 3)
    assert bodies(wait_for_messages(client, f"{name}.dead", 3)) == ["a", "b", "c"]


def test_a_full_destination_loses_no_dead_letter(client, name):
    client.channel(f"{name}.small", max_length=2)
    channel = client.channel(name, dead_letter=f"{name}.small")
    put(channel, range(5))
    reject_all(channel, 5)
    assert bodies(wait_for_messages(client, f"{name}.dead", 3)) == [2, 3, 4]
    assert waiting(client, f"{name}.small") == [0, 1]


def test_dropping_is_counted(client, name):
    channel = client.channel(name, dead_letter=False)
    put(channel, range(3))
    reject_all(channel, 3)
    assert listed(client, name)["dropped"] == 3
    assert listed(client, f"{name}.dead") is None


def test_deleting_a_channel_first_forwards_its_dead_letters(client, name):
    channel = client.channel(name)
    put(channel, range(1500))
    reject_all(channel, 1500)
    client.delete_channel(name)
    assert waiting(client, f"{name}.dead") == list(range(1500))


def test_an_expiry_loop_stops_in_the_dead_channel(client, name):
    client.channel(f"{name}.b", ttl=0.01, dead_letter=name)
    client.channel(name, ttl=0.01, dead_letter=f"{name}.b").send("round", name)
    [dead] = wait_for_messages(client, f"{name}.b.dead", 1)
    assert [death.channel for death in dead.deaths] == [f"{name}.b", name]


def test_a_channel_with_the_longest_name_has_a_dead_channel_too(client, name):
    longest = name.ljust(255, "x")
    channel = client.channel(longest)
    channel.send("job", longest)
    reject_all(channel, 1)
    assert bodies(wait_for_messages(client, longest[:250] + ".dead", 1)) == ["job"]


def test_replay_sends_each_back_to_the_one_channel_that_it_died_in(client, name):
    client.declare_exchange(name, "fanout")
    failing, healthy = client.channel(f"{name}.failing"), client.channel(f"{name}.healthy")
    failing.bind(f"{name}@")
    healthy.bind(f"{name}@")
    client.send_many((n, f"{name}@key") for n in range(1200))
    reject_all(failing, 1200)
    wait_until(lambda: (listed(client, f"{failing.name}.dead") or {}).get("ready") == 1200)

    result = client.replay(f"{failing.name}.dead")
    assert (result["replayed"], result["failed"]) == (1200, 0)
    back = take(failing, 1200)
    assert bodies(back) == list(range(1200))
    assert {(message.address, message.attempt, message.death) for message in back} == {(f"{name}@key", 1, None)}
    assert listed(client, healthy.name)["ready"] == 1200
    assert waiting(client, f"{failing.name}.dead") == []


def test_replay_by_id_leaves_the_others_in_order(client, name):
    channel = client.channel(name)
    put(channel, range(5))
    reject_all(channel, 5)
    dead = wait_for_messages(client, f"{name}.dead", 5)
    assert client.replay(f"{name}.dead", [dead[1].id, dead[3].id])["replayed"] == 2
    assert waiting(client, name) == [1, 3]
    assert waiting(client, f"{name}.dead") == [0, 2, 4]


def test_replay_leaves_what_cannot_go_back(client, name):
    channel = client.channel(name)
    put(channel, range(3))
    reject_all(channel, 3)
    wait_for_messages(client, f"{name}.dead", 3)
    client.channel(name, max_length=1)
    result = client.replay(f"{name}.dead")
    assert (result["replayed"], result["failed"]) == (1, 2)
    assert "full" in result["error"]
    assert waiting(client, f"{name}.dead") == [1, 2]
