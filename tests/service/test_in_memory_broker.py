"""`redmq_server.testing`, as the author of a plugin or an application uses it."""

import asyncio
import gc
import subprocess
import sys
import threading

import pika
import psutil
import pytest

from redmq_client import Client, TooLarge, UnknownExchange
from redmq_server import Channel, router
from redmq_server.model.errors import StartupError
from redmq_server.testing import InMemoryBroker
from tests.service.helpers import send, take
from tests.support.server import clean_environment
from tests.support.wait import wait_until

USERS_TEST = """
import sys
import pytest
from redmq_client import Client
from redmq_server import Channel, router

@router.route
class shout:
    def route(self, address, message):
        return {address: [Channel(address.key.upper())]}

@pytest.fixture
def redmq_plugins():
    return [shout]

@pytest.mark.parametrize("body", ["first", "second"])
def test_shout(redmq_broker, body):
    with Client() as client, client.channel("JOBS") as channel:
        channel.send_many([(body, "shout@jobs"), ("left behind", "JOBS")])
        assert channel.receive(timeout=30).body == body
    assert "twisted.internet.reactor" not in sys.modules
"""


@router.route
class tenant:
    def route(self, address, message):
        return {address: [Channel(self.redis.hget("tenants", address.key).decode())]}


@pytest.mark.parametrize("redmq_plugins", [[tenant]])
def test_a_plugin_class_sees_what_the_test_put_in_redis(redmq_broker):
    redmq_broker.redis.hset("tenants", "acme", "acme-jobs")
    with Client() as client, client.channel("acme-jobs") as channel:
        channel.send({"n": 1}, "tenant@acme")
        assert channel.receive(timeout=30).body == {"n": 1}


def test_the_fixture_needs_no_set_up_and_no_redis_in_a_users_project(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TEST)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    environment = clean_environment(PATH=str(tmp_path))
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout + done.stderr


def test_brokers_side_by_side_share_neither_plugins_nor_data(tmp_path):
    (tmp_path / "shout.py").write_text(USERS_TEST)
    with InMemoryBroker([tmp_path / "shout.py"]) as first, InMemoryBroker() as second:
        send(first.url, "shout@jobs", "for the first")
        with pytest.raises(UnknownExchange), second.client() as client, client.channel() as channel:
            channel.send("hello", "shout@jobs")
        send(second.url, "JOBS", "for the second")
        assert take(second.url, "JOBS", 1) + take(first.url, "JOBS", 1) == ["for the second", "for the first"]


def test_it_works_inside_a_running_event_loop():
    async def scenario():
        async with InMemoryBroker() as broker, broker.async_client() as client, client.channel("jobs") as channel:
            await channel.send("hello", "jobs", delay=0.05)
            return (await channel.receive(timeout=30)).body

    assert asyncio.run(scenario()) == "hello"


def test_it_speaks_amqp(redmq_broker):
    send(redmq_broker.url, "jobs", b"hello")
    with pika.BlockingConnection(pika.URLParameters(redmq_broker.amqp_url)) as connection:
        assert connection.channel().basic_get("jobs")[2] == b"hello"


def ready(client):
    return {name: count for name, count in ((each["name"], each["ready"]) for each in client.channels()) if count}


def test_advancing_brings_a_delayed_message_and_then_its_retry(redmq_broker):
    with Client() as client, client.channel("jobs") as channel:
        channel.send("hello", "jobs", delay=30 * 86400)
        redmq_broker.advance(30 * 86400 - 60)
        assert ready(client) == {}
        redmq_broker.advance(60)
        assert ready(client) == {"jobs": 1}
        channel.receive(timeout=0).retry(delay=600)
        channel.flush()
        redmq_broker.advance(540)
        assert ready(client) == {}
        redmq_broker.advance(60)
        assert channel.receive(timeout=0).attempt == 2


def test_one_advance_takes_a_message_through_each_ttl_in_turn(redmq_broker):
    with pika.BlockingConnection(pika.URLParameters(redmq_broker.amqp_url)) as connection, Client() as client:
        for name, following in ("a", "b"), ("b", "c"), ("c", "d"):
            arguments = {"x-message-ttl": 100_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": following}
            connection.channel().queue_declare(name, durable=True, arguments=arguments)
        client.send("hello", "a")
        redmq_broker.advance(250)
        assert ready(client) == {"c": 1}


def test_advancing_expires_an_unused_channel(redmq_broker):
    with Client() as client:
        client.channel("brief", expires=3600).close()
        redmq_broker.advance(3500)
        assert "brief" in [each["name"] for each in client.channels()]
        redmq_broker.advance(200)
        assert "brief" not in [each["name"] for each in client.channels()]


@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan")])
def test_time_advances_only_forward_and_by_a_number(seconds):
    with pytest.raises(ValueError, match="cannot be advanced"):
        InMemoryBroker().advance(seconds)


def test_it_takes_limits():
    with InMemoryBroker(max_body_bytes=100) as broker, broker.client() as client, client.channel() as channel:
        with pytest.raises(TooLarge):
            channel.send(bytes(200), "jobs")


def test_mistakes_are_raised_in_the_callers_thread(tmp_path):
    with pytest.raises(StartupError, match="missing.py"), InMemoryBroker([tmp_path / "missing.py"]):
        pass
    with pytest.raises(TypeError, match="max_bodies"), InMemoryBroker(max_bodies=1):
        pass
    with pytest.raises(TypeError, match="is a list"):
        InMemoryBroker("plugin.py")
    with pytest.raises(RuntimeError, match="not running"):
        InMemoryBroker().client()


def test_many_brokers_leave_no_thread_or_file_behind():
    def use_one():
        with InMemoryBroker([tenant]) as broker:
            broker.redis.hset("tenants", "acme", "jobs")
            send(broker.url, "tenant@acme", "hello")

    use_one()
    gc.collect()
    threads, files = threading.active_count(), psutil.Process().num_fds()
    for _ in range(10):
        use_one()
    wait_until(lambda: threading.active_count() <= threads)
    assert psutil.Process().num_fds() <= files
