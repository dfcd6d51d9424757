"""Rates and samples, which come from the history in Redis."""

import time

import pytest

from redmq_client import Client, Invalid
from redmq_server.model.history import BROKER, BROKER_FIGURES, Past, Sample, channel_figures, channel_key
from redmq_server.model.records import ChannelRecord
from redmq_server.model.stats import QueueStats
from redmq_server.protocols.http.rates import Rates, Sampling
from redmq_server.store.scripts import ADD_HISTORY
from tests.protocols.http.api import Api
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.wait import wait_until

JOBS = ChannelRecord("/", "jobs")
SAMPLES = "msg_rates_age=120&msg_rates_incr=5&lengths_age=120&lengths_incr=5"


def stats(received):
    return QueueStats(ready=received, received=received)


def sample(node, start, end, before, after):
    return Sample(
        node, start, end, {channel_key(JOBS): (channel_figures(stats(before)), channel_figures(stats(after)))}
    )


def trend(now, live, *samples, ago=0):
    return Past(now, 0, samples, {}).channels([(JOBS, stats(live))], ago)


def test_a_rate_follows_the_last_five_seconds():
    steady = [sample("a", 100, 105, 0, 25), sample("a", 105, 110, 25, 50)]
    assert trend(112, 60, *steady).rate("received") == pytest.approx(5)
    assert trend(112, 60, *steady).at("ready", [95, 100, 102, 105, 111]) == pytest.approx([0, 0, 10, 25, 55])
    assert trend(116, 50, *steady).rate("received") == 0
    # After a quiet spell, what is new came lately.
    assert trend(160, 100, *steady).rate("received") == pytest.approx(10)


def test_two_brokers_that_sample_one_channel_count_it_once():
    samples = [sample("a", 100, 105, 0, 25), sample("b", 101, 106, 25, 30), sample("a", 105, 110, 30, 50)]
    assert trend(110, 50, *samples).at("received", [100, 105, 110]) == pytest.approx([0, 25, 50])


def test_figures_that_were_read_a_while_ago_give_the_rate_of_that_time():
    samples = [sample("a", start, start + 5, 5 * (start - 100), 5 * (start - 95)) for start in (100, 105, 110)]
    assert trend(116, 35, *samples, ago=9).rate("received") == pytest.approx(5)


def test_a_broker_that_leaves_makes_no_spike_and_no_dip():
    def sent(count):
        return [count] + [0] * (len(BROKER_FIGURES) - 1)

    samples = [Sample(node, 100, 105, counts={BROKER: (sent(1000), sent(1050))}) for node in "ab"]
    brokers = Past(110, 0, samples, {"a": {BROKER: sent(1100)}}).brokers()
    assert (brokers.rate("sent"), brokers.at("sent", [100, 105, 110])) == (10, [2000, 2100, 2150])


def test_an_outage_of_one_broker_is_no_gap_where_another_served():
    samples = [Sample("b", 105, 110), Sample("a", 120, 121, outages=[(100, 120)])]
    assert Past(125, 0, samples, {}).gaps == [(100, 105), (110, 120)]


def test_samples_are_bounded_in_age_spacing_and_number():
    rates = Rates(Past(10_000, 0, [], {}), Sampling(lengths_age=10**9, lengths_incr=1))
    assert len(rates.lengths(trend(10_000, 1))["messages_details"]["samples"]) == 721
    with pytest.raises(Invalid, match="100000 samples"):
        for _ in range(50):
            rates.lengths(trend(10_000, 1))


def test_the_first_request_to_another_broker_has_the_rate(start_server, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        first, second = start_server(redis=redis), start_server(redis=redis)
        with Client(first.url) as client:
            client.channel("jobs").bind("topic@#")
            started = time.monotonic()
            for number in range(140):
                time.sleep(max(0, started + number / 20 - time.monotonic()))
                client.send(number, "topic@a")
        api = Api(second)
        queue, exchange, overview = (
            api.get(f"{path}?{SAMPLES}") for path in ("queues/~/jobs", "exchanges/~/topic", "overview")
        )
        details = [
            queue["message_stats"]["publish_details"],
            queue["messages_ready_details"],
            exchange["message_stats"]["publish_in_details"],
            overview["message_stats"]["publish_details"],
            overview["queue_totals"]["messages_details"],
        ]
        for each in details:
            assert each["rate"] == pytest.approx(20, rel=0.3)
            values = [point["sample"] for point in each["samples"]]
            assert values == sorted(values, reverse=True)
            assert 0 < values[0] <= 140
        assert (exchange["message_stats"]["publish_out"], overview["message_stats"]["confirm"]) == (140, 140)
        first.stop(), second.stop()


@pytest.mark.slow
def test_an_idle_broker_adds_nothing_and_an_outage_is_a_gap(start_server):
    api = Api(server := start_server())
    api.publish("channel", "jobs")
    time.sleep(7)
    history = server.redis().zrange("redmq:history:{%control}", 0, -1)
    time.sleep(6)
    assert server.redis().zrange("redmq:history:{%control}", 0, -1) == history != []

    server.stop()
    stopped = time.time()
    time.sleep(6)
    server.start()
    started = time.time()
    wait_until(lambda: len(api.get(f"overview?{SAMPLES}")["gaps"]) == 2)
    time.sleep(5)
    samples = api.get(f"queues/~/jobs?{SAMPLES}")["messages_details"]["samples"]
    times = [point["timestamp"] / 1000 for point in samples if point["sample"] == 1]
    assert min(times) < stopped
    assert max(times) > started - 1
    assert [at for at in times if stopped < at < stopped + 6] == []


@pytest.mark.slow
def test_a_pause_of_redis_is_a_gap(tmp_path):
    with RedisServer(tmp_path / "redis") as redis, Server(tmp_path / "server", redis=redis) as server:
        redis.kill()
        time.sleep(7)
        redis.start()

        def lengths():
            answer = Api(server).request("GET", "overview").json
            return [gap["to"] - gap["from"] for gap in answer.get("gaps", ()) if gap["from"]]

        wait_until(lengths)
        assert lengths()[0] >= 7000


def test_the_history_keeps_to_its_bounds(server):
    keys, redis = ["test:history:{a}", "test:history-size:{a}"], server.redis()
    try:
        for now in (*range(10), 9):
            size = redis.eval(ADD_HISTORY.source, 2, *keys, str(now) * 100, now, 0, 450)
        assert (size, redis.zcard(keys[0]), redis.hget(keys[1], "trimmed")) == (400, 4, b"5")
        assert redis.eval(ADD_HISTORY.source, 2, *keys, "late", 5000, 1000, 450) == 4
    finally:
        redis.delete(*keys)


def test_samples_take_both_an_age_and_an_increment(api):
    api.put("queues/~/jobs")
    assert api.request("GET", "queues/~?msg_rates_age=-1").status == 400
    assert "samples" not in api.get("queues/~?msg_rates_age=60")[0]["message_stats"]["ack_details"]


@pytest.mark.slow
def test_many_channels_each_get_their_own_rate_and_head(api, native):
    names = [f"q{number}" for number in range(250)]
    api.load(queues=[{"name": name} for name in names])
    for size in (0, 300, 70_000):
        api.publish("channel", f"size{size}", "x" * size, timestamp=size + 1)
    native.send_many(("x", name) for name in names * 2)

    def rated():
        return [row for row in api.get("queues/~") if row["message_stats"]["publish_details"]["rate"]]

    wait_until(lambda: len(rated()) == 253)
    stamps = {row["name"]: row["head_message_timestamp"] for row in api.get("queues/~?name=size")}
    assert stamps == {"size0": 1, "size300": 301, "size70000": 70_001}
    assert api.get("vhosts/~")["message_stats"]["publish"] == 503
