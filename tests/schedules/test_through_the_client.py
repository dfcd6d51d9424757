"""Schedules as their users see them."""

import json
import random
import time
from collections import defaultdict
from datetime import datetime

import pytest

from redmq_client import AccessDenied, Client, Invalid, UnknownExchange
from redmq_server import Channel, Reject, router
from redmq_server.testing import InMemoryBroker
from tests.support.redis import RedisServer
from tests.support.wait import wait_until

HOUR = 3600


@router.route(pure=True)
class picky:
    def route(self, address, message):
        if address.key == "no":
            raise Reject("not today")
        return {address: [Channel(address).with_message(message.replace(body="changed"))]}


@pytest.fixture
def memory():
    with InMemoryBroker([picky]) as broker, broker.client() as client:
        yield broker, client


def listed(client, name):
    return next(each for each in client.schedules() if each["name"] == name)


def test_each_tick_is_a_message_from_its_maker(client, name):
    client.schedule(name, {"job": 1}, name, every=0.1, headers={"h": 1})
    first, second = (client.channel(name).receive(timeout=30) for _ in range(2))
    assert client.unschedule(name) and not client.unschedule(name)
    assert (first.body, first.user, first.headers["h"], first.headers["x-schedule"]) == ({"job": 1}, "guest", 1, name)
    assert int(second.id, 16) == int(first.id, 16) + 1


def test_advancing_the_clock_sends_every_tick_on_the_way(memory):
    broker, client = memory
    client.schedule("nightly", "go", "reports", cron="0 3 * * *", timezone="Asia/Tokyo")
    broker.advance(3 * 24 * HOUR)
    due = [datetime.fromisoformat(each.headers["x-schedule-tick"]) for each in client.peek("reports")]
    assert [each.hour for each in due] == [18] * 3
    row = listed(client, "nightly")
    assert (row["ticks"], row["last"], row["next"]) == (3, due[-1].timestamp(), due[-1].timestamp() + 24 * HOUR)


def test_making_it_again_keeps_its_phase_and_a_mistake_changes_nothing(memory):
    broker, client = memory
    made = client.schedule("s", "one", "q", every=HOUR)
    broker.advance(HOUR / 2)
    assert client.schedule("s", "two", "q", every=HOUR) == made
    for mistake in ({"cron": "61 * * * *"}, {"cron": "@daily", "timezone": "Paris"}, {}):
        with pytest.raises(Invalid):
            client.schedule("s", "three", "q", **mistake)
    with pytest.raises(UnknownExchange):
        client.schedule("s", "three", "nowhere@q", every=1)
    broker.advance(HOUR / 2 + 1)
    assert [each.body for each in client.peek("q")] == ["two"]
    assert client.schedule("s", "two", "q", every=60)["next"] < made["next"] + 100


def test_a_tick_that_cannot_be_delivered_is_kept_and_the_listing_says_why(memory):
    broker, client = memory
    client.channel("full", max_length=0)
    addresses = {"changed": "picky@q", "rejected": "picky@no", "refused": "full", "stray": "topic@a"}
    for name, address in addresses.items():
        client.schedule(name, name, address, every=HOUR)
    broker.advance(HOUR + 1)
    assert [each.body for each in client.peek("q")] == ["changed"]
    assert sorted(each.body for each in client.peek("redmq.failed")) == ["refused", "rejected"]
    assert [each.body for each in client.peek("redmq.unroutable")] == ["stray"]
    errors = [listed(client, name)["error"] for name in addresses]
    assert errors[:2] == [None, "not today"] and "full" in errors[2] and "no destination" in errors[3]


def test_it_runs_with_its_makers_rights_as_they_are_at_each_tick(memory):
    broker, client = memory
    client.channel("q")
    client.schedule("theirs", "x", "other", every=HOUR)
    client.add_user("ann", "secret")
    client.grant("ann", write="^q$")
    with Client(broker.url.replace("//", "//ann:secret@")) as ann:
        ann.schedule("mine", "x", "q", every=HOUR)
        assert [each["name"] for each in ann.schedules()] == ["mine"]
        for name, address in (("more", "other"), ("theirs", "q")):
            with pytest.raises(AccessDenied):
                ann.schedule(name, "x", address, every=HOUR)
        with pytest.raises(AccessDenied):
            ann.unschedule("theirs")
    broker.advance(HOUR + 1)
    client.delete_user("ann")
    broker.advance(HOUR)
    assert [each.user for each in client.peek("q")] == ["ann"]
    assert "no write permission" in listed(client, "mine")["error"]


def test_it_travels_in_an_export(memory):
    _, client = memory
    client.schedule("s", b"\xff", "q", cron="0 3 * * *", timezone="Europe/Paris", headers={"h": 1})
    with InMemoryBroker() as other, other.client() as there:
        there.import_definitions(json.dumps(client.export_definitions()).encode())
        assert there.schedules() == client.schedules()
        other.advance(26 * HOUR)
        assert there.peek("q")[0].body == b"\xff"


def test_ticks_that_were_missed_while_it_was_down_become_one(start_server):
    server = start_server()
    with Client(server.url) as client:
        client.schedule("s", "x", "q", every=0.4)
    server.kill()
    time.sleep(1.2)
    restarted = time.time()
    with Client(server.start().url) as client:
        wait_until(lambda: listed(client, "s")["ticks"] >= 3)
        due = [datetime.fromisoformat(each.headers["x-schedule-tick"]).timestamp() for each in client.peek("q")]
    assert len([each for each in due if each < restarted]) == 1


@pytest.mark.slow
def test_no_tick_is_lost_or_doubled_while_brokers_are_killed(start_server, tmp_path):
    chance = random.Random(16)
    with RedisServer(tmp_path) as redis:
        servers = [start_server(redis=redis) for _ in range(2)]
        with Client(servers[0].url) as client:
            for channel in "ab":
                client.bind("fanout@", channel=channel)
            for number in range(20):
                client.schedule(f"s{number}", number, "fanout@", every=0.1)
        for server in servers * 2:
            time.sleep(chance.random())
            server.kill()
            server.start()
        with Client(servers[0].url) as client:
            for number in range(20):
                client.unschedule(f"s{number}")
            for channel in "ab":
                ticks = defaultdict(list)
                for message in client.peek(channel, count=10**6):
                    ticks[message.body].append(int(message.id[16:], 16))
                assert len(ticks) == 20
                assert all(len(each) > 10 and each == list(range(1, len(each) + 1)) for each in ticks.values())
