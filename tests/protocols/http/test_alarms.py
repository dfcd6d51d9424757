"""Each state that refuses, stalls or discards work, on its way in and out: in the log, the metrics and /readyz."""

import contextlib
import re
from typing import get_args

import pika
import pytest

from redmq_client import Client, Full
from redmq_server.alarms import ENDINGS
from redmq_server.model.stats import Alarm
from tests.protocols.http.api import Api
from tests.protocols.http.test_monitoring import ROOT, scrape, values
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.volume import ServerOnVolume, Volume
from tests.support.wait import wait_until

MIB = 2**20


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path, "maxmemory 20mb") as redis:
        yield redis


@pytest.fixture
def own(tmp_path_factory, redis):
    with Server(tmp_path_factory.mktemp("own"), "--wait-seconds", "1", redis=redis) as server:
        yield Api(server)


def readyz(api):
    answer = api.request("GET", "/readyz", Authorization=None)
    return answer.status, answer.body.decode().strip()


def raised(api):
    return [each.labels["alarm"] for each in scrape(api) if each.name == "redmq_alarm" and each.value]


def assert_warns(api, alarm, logged):
    wait_until(lambda: readyz(api) == (200, f"ready, with alarms: {alarm}"))
    assert raised(api) == [alarm] and logged in api.server.log
    assert api.get("health/checks/ready-to-serve-clients") == {"status": "ok", "alarms": [alarm]}


def assert_ends(api, alarm, timeout=30):
    wait_until(lambda: readyz(api) == (200, "ready"), timeout=timeout)
    wait_until(lambda: ENDINGS[alarm] in api.server.log)
    assert raised(api) == []


def send_until_full(api):
    with Client(api.server.url) as client, contextlib.suppress(Full):
        for _ in range(1000):
            client.send(bytes(100_000), "secret")


def test_every_alarm_has_a_rule_and_an_explanation():
    ruled = re.findall(r'alarm="(\w+)"', (ROOT / "deploy/alerts.yml").read_text())
    explained = re.findall(r"\*\*`(\w+)`\*\*", (ROOT / "docs/monitoring.md").read_text())
    # The rule for `failing` watches the messages that it leaves, which outlast it.
    assert {*ruled, "failing"} == set(explained) == set(get_args(Alarm))


def test_short_memory_leaves_the_broker_ready_for_readers(own):
    send_until_full(own)
    assert_warns(own, "memory", "MiB of memory")
    assert values(scrape(own), "channel_ready_messages", channel="secret")[0] > 50
    assert own.request("GET", "health/checks/alarms").status == 503
    assert own.new_user("limited", "management").request("GET", "health/checks/alarms").reason == "memory"
    assert own.get("nodes")[0]["mem_alarm"]
    own.delete("queues/~/secret/contents")
    assert_ends(own, "memory")


def test_a_full_disk_leaves_the_broker_ready_for_readers(tmp_path):
    with Volume(tmp_path, 128 * MIB) as volume, ServerOnVolume(volume, "--wait-seconds", "1") as server:
        api = Api(server)
        assert values(scrape(api), "disk_headroom_bytes")[0] > 0
        volume.fill(leaving=0)
        send_until_full(api)
        assert_warns(api, "disk", "disk is nearly full")
        assert values(scrape(api), "disk_headroom_bytes")[0] <= 0
        assert api.get("nodes")[0]["disk_free_alarm"]
        volume.unfill()
        assert_ends(api, "disk")


def test_an_unsafe_redis_fails_readiness_and_the_metrics_go_on(own, redis):
    own.publish("channel", "jobs")
    limited = own.new_user("limited", "management")
    redis.command("CONFIG", "SET", "appendfsync", "no")
    wait_until(lambda: raised(own) == ["unsafe_redis"])
    assert readyz(own) == (503, "not ready: unsafe_redis") and "appendfsync no" in own.server.log
    assert "appendfsync always" in own.request("GET", "health/checks/ready-to-serve-clients").reason
    assert limited.request("GET", "health/checks/ready-to-serve-clients").reason == "unsafe_redis"
    samples = scrape(own)
    assert [values(samples, name) for name in ("ready", "redis_up", "ready_messages")] == [[0], [1], [1]]
    redis.command("CONFIG", "SET", "appendfsync", "always")
    assert_ends(own, "unsafe_redis")


def test_an_emptied_redis_fails_readiness_until_it_has_a_user(start_server, own, redis):
    redis.command("FLUSHALL")
    wait_until(lambda: readyz(own) == (503, "not ready: emptied_redis"))
    assert "Redis has been emptied" in own.server.log
    start_server("--admin-user", "root", redis=redis, env={"REDMQ_ADMIN_PASSWORD": "a long secret"}).stop()
    api = Api(own.server, user="root", password="a long secret")
    assert_ends(api, "emptied_redis")
    assert sum(values(scrape(api), "redis_emptied_total")) == 1


def test_dead_letters_that_are_held_up_are_counted_until_they_move_on(own):
    arguments = {"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    own.load(
        queues=[{"name": "jobs", "durable": True, "arguments": arguments | {"x-dead-letter-exchange": "amq.fanout"}}]
    )
    own.publish("amq.default", "jobs")
    own.post("queues/~/jobs/get", ackmode="reject_requeue_false")
    assert_warns(own, "dead_letters", "Dead letters of 'jobs'")
    wait_until(lambda: values(scrape(own), "outbox_messages") == [1])
    assert values(scrape(own), "channel_outbox_messages", channel="jobs") == [1]
    own.load(queues=[{"name": "dead"}], bindings=[{"source": "amq.fanout", "destination": "dead"}])
    assert_ends(own, "dead_letters")
    assert values(scrape(own), "outbox_messages") == [0]


def drop_one_and_fail_one(api):
    api.load(queues=[{"name": "drops", "arguments": {"x-max-length": 0}}])
    api.publish("amq.default", "drops")
    assert_warns(api, "dropping", "dropp")
    with Client(api.server.url) as client, client.channel("small", max_length=1):
        with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
            channel = connection.channel()
            for body in "ab":
                channel.basic_publish("", "small", body)
    wait_until(lambda: readyz(api) == (200, "ready, with alarms: dropping, failing"))


def test_dropped_and_failed_messages_are_counted(own):
    drop_one_and_fail_one(own)
    samples = scrape(own)
    for name in "messages_dropped_total", "messages_failed_total", "failed_messages":
        assert values(samples, name) == [1]


@pytest.mark.slow
def test_the_alarms_for_dropped_and_failed_messages_end_after_a_quiet_minute(own):
    drop_one_and_fail_one(own)
    assert_ends(own, "dropping", timeout=90)
    assert_ends(own, "failing")
