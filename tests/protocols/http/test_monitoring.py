"""Metrics, health checks, and the view of a whole group."""

import re
import socket
from pathlib import Path

import pika
import pytest
from prometheus_client.parser import text_string_to_metric_families

from redmq_client import Client
from redmq_client.protocol.wire import pack
from tests.protocols.amqp.wire import Wire
from tests.protocols.http.api import Api, escape
from tests.support.redis import RedisServer, free_port
from tests.support.server import Server
from tests.support.wait import wait_until

ROOT = Path(__file__).parents[3]


def scrape(api, **headers):
    answer = api.request("GET", "/metrics", **headers)
    assert answer.status == 200
    return [sample for family in text_string_to_metric_families(answer.body.decode()) for sample in family.samples]


def values(samples, name, **labels):
    return [each.value for each in samples if each.name == f"redmq_{name}" and labels.items() <= each.labels.items()]


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    """Two brokers on one Redis."""
    folder = tmp_path_factory.mktemp
    with (
        RedisServer(folder("redis"), "maxmemory 200mb") as redis,
        Server(folder("first"), "--wait-seconds", "1", redis=redis) as first,
        Server(folder("second"), redis=redis) as second,
    ):
        wait_until(lambda: len(Api(first).get("nodes")) == 2)
        yield Api(first), Api(second), redis


def test_metrics_follow_messages_and_keep_odd_names_whole(start_server, name):
    # Only the deepest channels get a label, and a shared server has many.
    api = Api(start_server())
    odd = 'a"b\\c\n{d}'
    before = scrape(api)
    api.publish("channel", odd)
    api.publish("topic", "nowhere")
    after = scrape(api.new_user(name, "monitoring"))
    assert values(after, "channel_ready_messages", vhost=api.vhost, channel=odd) == [1]
    assert values(after, "ready_messages", vhost=api.vhost) == [1]
    for counter, more in (("sent", 2), ("stored", 1), ("unroutable", 1)):
        assert values(after, f"messages_{counter}_total")[0] - values(before, f"messages_{counter}_total")[0] == more


def test_labels_stay_bounded_and_keep_the_deepest_channels(api, native):
    api.load(queues=[{"name": f"q{number:03}"} for number in range(300)])
    with native.channel() as private:
        private.send_many(("", address) for address in ["q299", private.name] * 50)
        samples = scrape(api)
    assert len(values(samples, "channel_ready_messages")) == 200
    assert values(samples, "channel_ready_messages", vhost=api.vhost, channel="q299") == [50]
    assert values(samples, "channel_ready_messages", channel=private.name) == []
    assert values(samples, "ready_messages", vhost=api.vhost) == [100]


def test_a_scrape_with_no_login_is_guest_and_so_only_local(api):
    assert values(scrape(api, Authorization=None), "ready") == [1]
    assert api.request("GET", "/metrics", Authorization=None, Forwarded="for=203.0.113.9").status == 401


def test_the_alert_rules_and_the_manual_name_real_metrics(start_server):
    api = Api(start_server())
    api.publish("channel", "any")
    api.put("queues/~/events", durable=True, arguments={"x-queue-type": "stream"})
    api.post("queues/~/events/replay", to="any")
    exposed = {sample.name for sample in scrape(api) if sample.name.startswith("redmq_")}
    assert set() < set(re.findall(r"redmq_\w+", (ROOT / "deploy/alerts.yml").read_text())) <= exposed
    assert set(re.findall(r"redmq_\w+", (ROOT / "docs/monitoring.md").read_text())) == exposed


def test_one_broker_shows_and_steers_the_whole_group(group, name):
    first, second, _ = group
    sent = first.get("overview")["message_stats"]["publish"]
    with Client(second.url) as client:
        client.send("counted", name)
    connection = pika.BlockingConnection(pika.URLParameters(second.amqp_url))
    channel = connection.channel()
    channel.basic_consume(name, lambda *delivery: None, consumer_tag="worker")
    wait_until(lambda: first.get(f"queues/~/{name}")["messages_unacknowledged"] == 1)

    [consumer] = first.get("consumers/~")
    assert (consumer["consumer_tag"], consumer["queue"]["name"]) == ("worker", name)
    connection.channel().close()
    channel.basic_qos(prefetch_count=7)
    [listed] = first.get("channels")
    expected = {"number": 1, "consumer_count": 1, "messages_unacknowledged": 1, "prefetch_count": 7, "confirm": False}
    assert listed.items() >= expected.items()
    assert first.get(f"channels/{escape(listed['name'])}") == listed
    assert first.get("overview")["message_stats"]["publish"] == sent + 1
    assert all(len(handler["nodes"]) == 2 for handler in first.get("handlers"))
    samples = scrape(first)
    assert (values(samples, "brokers"), values(samples, "connections", protocol="amqp")) == ([2], [1])
    assert sum(values(samples, "messages_sent_total")) == sent + 1

    path = f"connections/{escape(consumer['channel_details']['connection_name'])}"
    assert first.get(path)["node"] == second.get("overview")["node"]
    assert (first.get(path)["channels"], first.get(f"{path}/channels")) == (1, [listed])
    first.request("DELETE", path, X_Reason="maintenance")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="maintenance"):
        channel.start_consuming()


def test_connections_from_one_port_have_names_of_their_own(api):
    # Not a port of the kernel's choosing, which other connections may share.
    with Wire(api.server.amqp_port, source=("127.0.0.1", free_port())) as wire, socket.socket() as native:
        wire.open(api.vhost)
        for each in wire.socket, native:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        native.bind(wire.socket.getsockname())
        native.connect(("127.0.0.1", api.server.port))
        native.sendall(pack("VHOST", api.vhost) + pack("CHANNELS"))
        wait_until(lambda: len(api.get("vhosts/~/connections")) == 2)
        assert len(set(api.names("vhosts/~/connections"))) == 2


def test_while_redis_is_away_it_is_alive_but_not_ready(group):
    api, _, redis = group

    def statuses():
        return [api.request("GET", path).status for path in ("/healthz", "/readyz", "health/checks/alarms")]

    assert statuses() == [200, 200, 200]
    redis.kill()
    wait_until(lambda: statuses() == [200, 503, 503])
    assert api.request("GET", "/readyz").body.strip() == b"not ready: redis_away"
    samples = scrape(api)
    assert (values(samples, "ready"), values(samples, "redis_up")) == ([0], [0])
    answer = api.request("GET", "overview")
    assert (answer.status, "Redis" in answer.reason) == (503, True)
    redis.start()
    wait_until(lambda: statuses() == [200, 200, 200])
    assert values(scrape(api), "redis_up") == [1]
    assert "Waiting for Redis" in api.server.log and "Redis is back" in api.server.log
    assert api.get("aliveness-test/~") == {"status": "ok"}


@pytest.mark.slow
def test_the_archived_part_of_a_backlog_is_counted_and_browsed(start_server):
    api = Api(start_server("--redis-max-memory", "32m"))
    with Client(api.url) as client:
        client.send_many((f"{number:05}" + "x" * 9995, "deep") for number in range(4000))
    wait_until(lambda: api.get("queues/~/deep")["archived"] > 1000)
    queue = api.get("queues/~/deep")
    assert queue["messages_ram"] + queue["messages_paged_out"] == queue["messages"] == 4000
    assert queue["memory"] < 32 * 2**20 < queue["message_bytes"]
    assert values(scrape(api), "channel_archived_messages", channel="deep")[0] >= queue["archived"]
    assert api.get("queues/~/deep/messages?start=2000&count=1&truncate=5")[0]["payload"] == "02000"
