"""Two brokers on one Redis behave as one."""

import base64
import json
import re
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from redmq_client import AccessDenied, Locked, NotFound, RedMQError, Unroutable
from tests.support.server import Server
from tests.support.wait import wait_until

PLUGIN = """
from redmq_server import Channel, router

@router.route(pure=True)
class onlyhere:
    def route(self, address, message):
        return {address: [Channel(address)]}
"""


@pytest.fixture(scope="module")
def brokers(any_redis, tmp_path_factory):
    """Only the first has the plugin."""
    directory = tmp_path_factory.mktemp("brokers")
    (plugin := directory / "onlyhere.py").write_text(PLUGIN)
    with Server(directory, redis=any_redis, plugins=[plugin]) as first, Server(directory, redis=any_redis) as second:
        yield first, second
        assert "Traceback" not in first.log + second.log


@pytest.fixture
def here(brokers, connect):
    return connect(brokers[0])


@pytest.fixture
def there(brokers, connect):
    return connect(brokers[1])


def amqp(broker):
    return pika.BlockingConnection(pika.URLParameters(broker.amqp_url))


def fetch(broker, path):
    headers = {"Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}
    with urllib.request.urlopen(urllib.request.Request(broker.http_url + path, headers=headers), timeout=30) as reply:
        return reply.read().decode()


def listed(client, name):
    return next((channel for channel in client.channels() if channel["name"] == name), None)


def take(channel):
    with channel.receive(timeout=30) as message:
        return message


def test_a_bind_or_unbind_on_one_is_seen_by_the_next_send_on_another(here, there, name):
    channel = here.channel(name)
    for number in range(30):
        channel.bind(f"topic@{name}.{number}")
        assert there.send(number, f"topic@{name}.{number}").routed == 1
        channel.unbind(f"topic@{name}.{number}")
        with pytest.raises(Unroutable):
            there.send(number, f"topic@{name}.{number}")
    assert [take(channel).body for _ in range(30)] == list(range(30))


def test_a_new_exchange_is_known_to_the_next_send_on_another(here, there, name):
    for number in range(10):
        here.declare_exchange(f"{name}{number}", "fanout")
        assert there.send("hi", f"{name}{number}@", mandatory=False).routed == 0


@pytest.mark.parametrize(("burst", "each"), [(1, 20), (30, 150)], ids=["one at a time", "in a burst"])
def test_competing_readers_get_equal_shares_whichever_broker_they_use(brokers, here, name, burst, each):
    here.channel(name)
    with amqp(brokers[0]) as near, amqp(brokers[1]) as far:
        shares = [[], [], []]
        for connection, share in zip((near, far, far), shares, strict=True):
            connection.channel().basic_consume(name, lambda *delivery, share=share: share.append(delivery[3]), True)

        def received():
            for connection in near, far:
                connection.process_data_events()
            return sum(map(len, shares))

        for sent in range(burst, 3 * each + 1, burst):
            here.send_many((b"job", name) for _ in range(burst))
            wait_until(lambda sent=sent: received() == sent)
    assert all(0.7 * each <= len(share) <= 1.3 * each for share in shares), list(map(len, shares))


def test_broadcasts_and_taps_are_heard_on_another(here, there, name):
    with there.listen(f"broadcast@{name}") as news, there.listen(f"topic@{name}.#") as tap:
        here.send("extra", f"broadcast@{name}")
        assert here.send("seen", f"topic@{name}.a", mandatory=False).routed == 0
        assert (news.receive(30).body, tap.receive(30).body) == ("extra", "seen")


def test_a_private_channel_takes_sends_from_another_but_no_reader(here, there):
    with here.channel() as private:
        there.send("for you", private.name)
        with pytest.raises(Locked):
            there.channel(private.name).receive(0)
        assert take(private).body == "for you"
    with pytest.raises(Unroutable):
        there.send("too late", private.name)


def test_exclusive_queues_and_consumers_exclude_those_on_another(brokers, name):
    with amqp(brokers[1]) as far:
        with amqp(brokers[0]) as near:
            near.channel().queue_declare(name, exclusive=True)
            with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="405"):
                far.channel().queue_declare(name, exclusive=True)
        far.channel().queue_declare(name, durable=True)
        far.channel().basic_consume(name, print, exclusive=True)
        with amqp(brokers[0]) as near, pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
            near.channel().basic_consume(name, print)


def test_a_single_active_reader_hands_over_to_one_on_another(here, there, name):
    first, second = here.channel(name, single_active=True), there.channel(name)
    here.send(0, name)
    stream = first.messages()
    next(stream).ack()
    with ThreadPoolExecutor() as pool:
        standby = pool.submit(take, second)
        wait_until(lambda: listed(here, name)["readers"] == 2)
        for number in range(1, 10):
            there.send(number, name)
            with next(stream) as message:
                assert message.body == number
        stream.close()
        first.close()
        here.send(10, name)
        assert standby.result().body == 10


def test_a_reply_finds_a_requester_on_another(here, there, name):
    service = there.channel(name)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(here.request, 20, name)
        request = take(service)
        request.reply(request.body + 1)
        assert answer.result().body == 21


def test_direct_reply_to_finds_a_requester_on_another(brokers, there, name):
    service, replies = there.channel(name), []
    with amqp(brokers[0]) as connection:
        channel = connection.channel()
        channel.basic_consume("amq.rabbitmq.reply-to", lambda *delivery: replies.append(delivery[3]), auto_ack=True)
        channel.basic_publish("", name, b"ping", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
        take(service).reply(b"pong")
        wait_until(lambda: connection.process_data_events() or replies)
    assert replies == [b"pong"]


def test_delays_retries_and_expiry_set_on_one_reach_a_reader_on_another(here, there, name):
    near, far = here.channel(name), there.channel(name)
    sent = time.monotonic()
    here.send("later", name, delay=0.3)
    message = near.receive(30)
    assert time.monotonic() - sent >= 0.3
    message.retry(delay=0.1)
    assert take(far).attempt == 2
    here.send("stale", name, ttl=0.05)
    assert take(there.channel(f"{name}.dead")).death.reason == "expired"


def test_a_dedupe_key_is_shared(here, there, name):
    receipts = [client.send("once", name, dedupe="key") for client in (here, there, here, there)]
    assert [receipt.duplicate for receipt in receipts] == [False, True, True, True]
    assert listed(here, name)["ready"] == 1


def test_a_deletion_on_one_is_told_to_a_reader_on_another(here, there, name):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(there.channel(name).receive, 30)
        wait_until(lambda: listed(here, name)["readers"] == 1)
        here.delete_channel(name)
        with pytest.raises(NotFound):
            waiting.result()


def test_users_and_permissions_changed_on_one_hold_on_another(brokers, here, connect, name):
    here.add_user(name, "secret")
    here.grant(name, configure=".*", write=".*", read=".*")
    user = connect(brokers[1], login=f"{name}:secret@")
    user.send("allowed", name)
    here.grant(name, read=".*")
    with pytest.raises(AccessDenied):
        user.send("forbidden", name)
    here.delete_user(name)
    with pytest.raises(AccessDenied):
        connect(brokers[1], login=f"{name}:secret@")
    assert listed(here, name)["ready"] == 1


def test_a_broker_without_the_plugin_refuses_its_exchange_by_name(here, there, name):
    here.declare_exchange(name, "onlyhere")
    with pytest.raises(RedMQError, match="onlyhere"):
        there.send("refused", f"{name}@{name}")
    assert here.send("routed", f"{name}@{name}").routed == 1
    assert take(there.channel(name)).body == "routed"


def test_listings_the_http_api_and_metrics_show_the_whole_group(brokers, here, there, name):
    there.send_many((number, name) for number in range(3))
    there.channel(name).receive(30)
    assert (listed(here, name)["ready"], listed(here, name)["in_flight"]) == (2, 1)
    nodes = wait_until(lambda: len(found := json.loads(fetch(brokers[0], "/api/nodes"))) == 2 and found)
    names = {node["name"] for node in nodes}
    wait_until(lambda: {each["node"] for each in json.loads(fetch(brokers[0], "/api/connections"))} == names)
    wait_until(lambda: name in fetch(brokers[0], "/metrics"))
    wait_until(lambda: re.search(r"^redmq_brokers 2\b", fetch(brokers[0], "/metrics"), re.MULTILINE))
