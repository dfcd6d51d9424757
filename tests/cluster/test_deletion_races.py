"""A deletion that depends on a check, against a publish or a consumer on another broker."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.exceptions import ChannelClosedByBroker, UnroutableError

from tests.broker.outside import amqp, metric
from tests.support.server import Server
from tests.support.wait import wait_until

RACES = [15, pytest.param(300, marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def brokers(any_redis, tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("one"), redis=any_redis) as one,
        Server(tmp_path_factory.mktemp("other"), redis=any_redis) as other,
    ):
        yield one, other


@pytest.fixture(params=["one broker", "two brokers"])
def connections(request, brokers):
    with amqp(brokers[0]) as first, amqp(brokers[request.param == "two brokers"]) as second:
        yield first, second


def race(seed, *actions):
    """Whether each action succeeded."""

    def attempt(action, pause):
        time.sleep(pause)
        try:
            action()
        except (ChannelClosedByBroker, UnroutableError):
            return False
        return True

    chance = random.Random(seed)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(attempt, actions, [chance.uniform(0, 0.003) for _ in actions]))


def channels(connections, queue, **options):
    opened = [connection.channel() for connection in connections]
    for channel in opened:
        channel.queue_declare(queue, durable=True, **options)
    opened[1].confirm_delivery()
    return opened


@pytest.mark.parametrize("races", RACES)
def test_either_a_publish_or_a_delete_if_empty_fails(connections, name, races):
    def run(queue):
        deleter, publisher = channels(connections, queue)
        return race(
            queue,
            lambda: deleter.queue_delete(queue, if_empty=True),
            lambda: publisher.basic_publish("", queue, b"x", mandatory=True),
        )

    assert [sum(run(f"{name}.{number}")) for number in range(races)].count(1) == races


@pytest.mark.parametrize("races", RACES)
@pytest.mark.parametrize("cause", ["if_unused", "auto_delete"])
def test_a_consumer_that_is_accepted_keeps_its_queue(connections, name, races, cause):
    def keeps(queue):
        leaver, comer = channels(connections, queue, auto_delete=cause == "auto_delete")
        tag = cause == "auto_delete" and leaver.basic_consume(queue, print)
        _, accepted = race(
            queue,
            lambda: leaver.basic_cancel(tag) if tag else leaver.queue_delete(queue, if_unused=True),
            lambda: comer.basic_consume(queue, print),
        )
        return not accepted or race(queue, lambda: comer.queue_declare(queue, passive=True))[0]

    assert [keeps(f"{name}.{number}") for number in range(races)].count(False) == 0


@pytest.mark.parametrize("races", RACES)
def test_a_fan_out_is_confirmed_while_one_of_its_queues_goes(connections, name, races):
    control, _ = channels(connections, name)
    control.exchange_declare(name, "fanout")
    control.queue_bind(name, name)

    def run(queue):
        deleter, publisher = channels(connections, queue)
        deleter.queue_bind(queue, name)
        return race(
            queue,
            lambda: deleter.queue_delete(queue),
            lambda: [publisher.basic_publish(name, "", b"x", mandatory=True) for _ in range(3)],
        )

    assert all(all(run(f"{name}.{number}")) for number in range(races))
    assert control.queue_declare(name, passive=True).method.message_count == 3 * races


@pytest.mark.slow
def test_every_confirmed_publish_that_an_expiry_removes_is_counted(brokers, connections, name):
    def dropped():
        # Each broker reports for the whole group.
        return metric(brokers[0], "messages_dropped")

    confirmed, before = 0, dropped()
    for number in range(30):
        _, publisher = channels(connections, queue := f"{name}.{number}", arguments={"x-expires": 100})
        with pytest.raises(UnroutableError):
            for _ in range(100_000):
                publisher.basic_publish("", queue, b"x", mandatory=True)
                confirmed += 1
    wait_until(lambda: dropped() - before >= confirmed, timeout=10)
    assert dropped() - before == confirmed > 0
