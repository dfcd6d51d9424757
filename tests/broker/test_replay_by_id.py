"""Replaying chosen dead letters moves exactly those."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import Conflict
from tests.support.channels import browse, fill, reject_all, wait_for_messages, waiting


def test_a_send_that_died_in_two_channels_is_replayed_to_the_one_that_is_named(client, name):
    client.declare_exchange(name, "fanout")
    channels = [client.channel(f"{name}.{each}", dead_letter=name) for each in "ab"]
    for channel in channels:
        channel.bind(f"{name}@")
    client.send("job", f"{name}@")
    for channel in channels:
        reject_all(channel, 1)
    identity = wait_for_messages(client, name, 2)[0].id

    with pytest.raises(Conflict, match=f"{identity}@{name}.a or {identity}@{name}.b"):
        client.replay(name, [identity])
    assert client.replay(name, [f"{identity}@{name}.b"])["replayed"] == 1
    assert [waiting(client, channel.name) for channel in channels] == [[], ["job"]]
    assert [letter.death.channel for letter in browse(client, name)] == [f"{name}.a"]


@pytest.mark.parametrize("priority", [0, 3])
def test_two_replays_at_once_leave_the_rest_untouched(server, connect, client, name, priority):
    count, dead = 1200, f"{name}.dead"
    client.send_many(((number, name) for number in range(count)), priority=priority)
    reject_all(client.channel(name), count)
    ids = [letter.id for letter in wait_for_messages(client, dead, count)]
    with ThreadPoolExecutor() as pool:
        replays = [pool.submit(connect(server).replay, dead, ids[first::100]) for first in (10, 60)]
    assert [replay.result()["replayed"] for replay in replays] == [12, 12]
    assert sorted(waiting(client, name)) == list(range(10, count, 50))
    left = [(letter.body, letter.redelivered) for letter in browse(client, dead)]
    assert left == [(number, False) for number in range(count) if number % 50 != 10]


def test_two_replays_of_the_same_letters_move_each_once(server, connect, client, name):
    fill(client, name, 100)
    reject_all(client.channel(name), 100)
    ids = [letter.id for letter in wait_for_messages(client, f"{name}.dead", 100)]
    with ThreadPoolExecutor() as pool:
        replays = [pool.submit(connect(server).replay, f"{name}.dead", ids[::2]) for _ in range(2)]
    assert sum(replay.result()["replayed"] for replay in replays) == 50
    assert sorted(waiting(client, name)) == list(range(0, 100, 2))
    assert waiting(client, f"{name}.dead") == list(range(1, 100, 2))
