import subprocess
import sys

from redmq_client import Client
from tests.broker.test_retries import HOLDER
from tests.support.channels import bodies, listed, put, take, waiting
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.wait import wait_until


def hold(url, name, count):
    worker = subprocess.Popen([sys.executable, "-c", HOLDER, url, name, str(count)], stdout=subprocess.PIPE)
    assert worker.stdout.readline() == b"holding\n"
    return worker


def test_after_a_crash_held_messages_are_at_the_front_for_the_first_reader(start_server):
    server = start_server()
    with Client(server.url) as client:
        put(client.channel("jobs", max_attempts=1), range(10))
    with hold(server.url, "jobs", 4) as worker:
        server.kill()
        worker.kill()
    server.start()
    with Client(server.url) as client:
        assert [(m.body, m.attempt) for m in take(client.channel("jobs"), 10)] == [(n, 1) for n in range(10)]


def test_a_broker_that_dies_halfway_through_a_return_loses_and_doubles_nothing(start_server, tmp_path):
    with RedisServer(tmp_path) as redis, Proxy(redis.port) as proxy:
        server = start_server(redis=f"redis://127.0.0.1:{proxy.port}")
        with Client(server.url) as client:
            put(client.channel("jobs"), range(20_000))
        with hold(server.url, "jobs", 20_000) as worker:
            returning = proxy.cut_next_reply(after=b'"leave"')
            worker.kill()
        assert returning.wait(30)
        proxy.stall()
        server.kill()
        assert 0 < redis.client().llen("redmq:channel:{/:jobs}") < 20_000
        proxy.cut()
        proxy.resume()
        server.start()
        with Client(server.url) as client:
            assert bodies(take(client.channel("jobs"), 20_000)) == list(range(20_000))
            assert waiting(client, "jobs") == []
        server.stop()


def test_a_client_that_reconnects_gets_back_what_its_dead_connection_held(server, client, name):
    client.send("job", name)
    with Proxy(server.port) as proxy, Client(f"redmq://127.0.0.1:{proxy.port},127.0.0.1:{server.port}") as worker:
        channel = worker.channel(name)
        assert proxy.connections == 1
        assert channel.receive(30).body == "job"
        # The broker's side of the connection stays open, so only the client can tell that it is dead.
        proxy.stall()
        again = wait_until(lambda: channel.receive(1), timeout=60)
        assert (again.body, again.redelivered) == ("job", True)
        again.ack()
    assert listed(client, name)["acked"] == 1


def test_a_broker_goes_on_after_redis_is_emptied_under_it(start_server, tmp_path):
    with RedisServer(tmp_path) as redis:
        server = start_server("--admin-user", "boss", redis=redis, env={"REDMQ_ADMIN_PASSWORD": "secret"})
        url = server.url.replace("//", "//boss:secret@")
        with Client(url) as client:
            client.bind("topic@#", channel="old")
        redis.client().flushall()
        wait_until(lambda: "Redis has users again" in server.log)
        assert "Redis has been emptied" in server.log
        with Client(url) as client:
            assert [user["name"] for user in client.users()] == ["boss"]
            assert (client.channels(), client.bindings()) == ([], [])
            assert client.send("x", "old").created
        server.stop()
