"""What KEDA, Telegraf, Datadog and NServiceBus request, and the fields that they read from the answers."""

import functools
import re
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.protocols.http.api import Api, escape
from tests.support.wait import wait_until


def with_rates(prefix, *names):
    return [f"{prefix}{name}{suffix}" for name in names for suffix in ("", "_details.rate")]


LENGTHS = ("messages", "messages_ready", "messages_unacknowledged")
OVERVIEW = [
    *with_rates("queue_totals.", *LENGTHS),
    *with_rates("message_stats.", "publish", "confirm", "deliver", "deliver_get", "ack", "redeliver"),
    *with_rates("message_stats.", "return_unroutable", "drop_unroutable"),
    *(f"object_totals.{name}" for name in ("connections", "channels", "queues", "exchanges", "consumers")),
]
QUEUE = [
    *with_rates("", *LENGTHS),
    *with_rates("message_stats.", "publish", "deliver", "deliver_get", "ack"),
    *("consumers", "consumer_utilisation", "memory", "head_message_timestamp"),
    *("message_bytes", "message_bytes_ready", "message_bytes_ram", "message_bytes_persistent"),
]
NODE = [
    *("mem_used", "mem_limit", "disk_free", "disk_free_limit", "fd_used", "fd_total", "sockets_used", "sockets_total"),
    *("proc_used", "proc_total", "uptime", "running", "mem_alarm", "disk_free_alarm"),
]


def lacking(row, paths):
    """Those that are not numbers. These tools pass over such a field, and its graph stays empty."""

    def read(path):
        return functools.reduce(lambda value, key: (value or {}).get(key), path.split("."), row)

    return [path for path in paths if not isinstance(read(path), int | float)]


def test_keda_reads_a_queue_or_those_that_match(busy):
    wait_until(lambda: busy.get("queues/~/jobs").get("messages_unacknowledged") == 1)
    page = wait_until(
        lambda: (
            (found := busy.get("queues/~?page=1&use_regex=true&pagination=false&name=%5EJO.%7B2%7D%24&page_size=100"))
            and found["items"][0].get("messages") == 3
            and "message_stats" in found["items"][0]
            and found
        )
    )
    assert page["page_count"] == 1
    assert lacking(page["items"][0], [*LENGTHS, "message_stats.publish_details.rate"]) == []


def test_telegraf_and_datadog_find_their_figures(busy):
    def missing():
        [queue], [node] = busy.get("queues/~"), busy.get("nodes")
        [exchange] = [each for each in busy.get("exchanges/~") if each["name"] == "amq.topic"]
        of_exchange = lacking(exchange, with_rates("message_stats.", "publish_in", "publish_out"))
        return lacking(busy.get("overview"), OVERVIEW) + lacking(queue, QUEUE) + lacking(node, NODE) + of_exchange

    wait_until(lambda: not missing())
    overview, [queue], [node] = busy.get("overview"), busy.get("queues/~"), busy.get("nodes")
    assert (queue["node"], queue["head_message_timestamp"], node["partitions"]) == (node["name"], 1_700_000_000, [])
    assert 0 < node["mem_used"] < node["mem_limit"]
    assert busy.get(f"nodes/{escape(node['name'])}/memory")["memory"]["total"]["rss"] > 0
    assert ("amqp", busy.server.amqp_port) in [(each["protocol"], each["port"]) for each in overview["listeners"]]
    assert [each["state"] for each in busy.get("vhosts/~/connections")] == ["running"]
    assert busy.get("aliveness-test/~") == {"status": "ok"}


def test_a_consumer_is_listed_with_its_channel_and_prefetch(busy):
    [consumer] = wait_until(lambda: [each for each in busy.get("consumers/~") if each["channel_details"]])
    assert (consumer["consumer_tag"], consumer["prefetch_count"], consumer["ack_required"]) == ("worker", 1, True)
    assert busy.get(f"channels/{escape(consumer['channel_details']['name'])}")["number"] == 1


def test_nservicebus_finds_the_version_and_features_that_it_needs(root):
    overview = root.get("overview")
    assert tuple(map(int, overview["rabbitmq_version"].split("."))) >= (3, 10, 0)
    assert overview["disable_stats"] is False
    assert {"quorum_queue", "stream_queue"} <= {f["name"] for f in root.get("feature-flags") if f["state"] == "enabled"}


def test_health_checks(root):
    expected = {
        f"port-listener/{root.server.amqp_port}": 200,
        "port-listener/1": 503,
        "port-listener/x": 400,
        "protocol-listener/amqp091": 200,
        "protocol-listener/mqtt": 503,
        "certificate-expiration/1/days": 200,
        "certificate-expiration/1/hours": 400,
        **dict.fromkeys(("alarms", "local-alarms", "virtual-hosts"), 200),
        **dict.fromkeys(("node-is-quorum-critical", "node-is-mirror-sync-critical"), 200),
    }
    assert {path: root.request("GET", f"health/checks/{path}").status for path in expected} == expected


DETAILS = "queue_coarse_metrics", "queue_metrics", "vhost_status", "exchange_names", "exchange_bindings"
PATHS = ["metrics", "metrics/per-object", f"metrics/detailed?family={'&family='.join(DETAILS)}"]


def scrape(server, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{server.metrics_port}/{path}") as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples if sample.name.startswith("rabbitmq_")]


def test_prometheus_gets_each_queues_figures(busy):
    def figures(path, prefix):
        own = [each for each in scrape(busy.server, path) if each.labels == {"vhost": busy.vhost, "queue": "jobs"}]
        return {each.name.removeprefix(prefix): each.value for each in own}

    expected = {"messages": 3, "messages_ready": 2, "messages_unacked": 1, "messages_ready_bytes": 8, "consumers": 1}
    expected["head_message_timestamp"] = 1_700_000_000
    wait_until(lambda: figures(PATHS[1], "rabbitmq_queue_").items() >= expected.items())
    assert figures(f"{PATHS[2]}&vhost={busy.vhost}", "rabbitmq_detailed_queue_").items() >= expected.items()
    assert figures(f"{PATHS[2]}&vhost=%2F", "") == {}
    assert [each.value for each in scrape(busy.server, "metrics") if each.name == "rabbitmq_identity_info"] == [1]


@pytest.mark.parametrize("root", ["redmq"], indirect=True)
def test_the_manual_lists_every_one_of_rabbitmqs_metrics(busy):
    exposed = {sample.name for path in PATHS[:2] for sample in scrape(busy.server, path)}
    manual = (Path(__file__).parents[4] / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`(rabbitmq_\w+[a-z])`", manual)) == exposed


@pytest.mark.compat
@pytest.mark.parametrize("root", ["rabbitmq"], indirect=True)
def test_no_metric_is_invented(busy, redmq):
    ours = Api(redmq)
    ours.publish("channel", "stamped", timestamp=1)

    def names(server):
        return {sample.name for path in PATHS for sample in scrape(server, path)}

    own = names(redmq)
    assert len(own) > 60
    wait_until(lambda: own <= names(busy.server))
