"""Operator policies, limits, and the connections that used an old password, over two brokers."""

import json
import urllib.error

import pika
import pytest

from redmq_client import Client, Conflict, LimitReached
from tests.auth.doors import Login
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.wait import wait_until


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("brokers")
    with RedisServer(folder) as redis, Server(folder, redis=redis) as one, Server(folder, redis=redis) as two:
        wait_until(
            lambda: all(len(Login(each, "guest", "guest", "/").http("GET", "nodes")) == 2 for each in (one, two))
        )
        yield one, two


@pytest.fixture
def admin(brokers, name):
    admin = Login(brokers[0], "guest", "guest", name)
    admin.http("PUT", "vhosts/VHOST")
    admin.http("PUT", f"users/{name}", {"password": "secret", "tags": ""})
    admin.http("PUT", f"permissions/VHOST/{name}", {"configure": ".*", "write": ".*", "read": ".*"})
    return admin


@pytest.fixture
def logins(brokers, admin, name):
    return [Login(broker, name, "secret", name) for broker in brokers]


def test_an_operator_policy_caps_policies_and_options_until_it_is_removed(admin):
    ceiling = {"pattern": "", "definition": {"max-length": 5, "message-ttl": 9000}}
    file = {
        "parameters": [{"component": "operator_policy", "name": "p", "value": ceiling}],
        "policies": [{"name": "p", "pattern": "", "definition": {"max-length": 50, "message-ttl": 2000}}],
    }
    with admin.client() as client:
        client.import_definitions(json.dumps(file).encode())
        client.channel("jobs", max_length=None)
        options = client.channels()[0]["options"]
        assert (options["max_length"], options["ttl"]) == (5, 2)
        assert admin.http("GET", "definitions/VHOST")["parameters"][0]["value"]["definition"] == ceiling["definition"]
        assert admin.http("GET", "operator-policies/VHOST")[0]["definition"] == ceiling["definition"]
        admin.http("DELETE", "operator-policies/VHOST/p")
        options = client.channels()[0]["options"]
        assert (options["max_length"], options["ttl"]) == (None, 2)


@pytest.mark.parametrize("whose", ["vhost", "user"])
def test_connections_are_limited_over_all_brokers(admin, logins, name, whose):
    admin.http("PUT", f"{whose}-limits/{name}/max-connections", {"value": 1})
    assert admin.http("GET", f"{whose}-limits/{name}") == [{whose: name, "value": {"max-connections": 1}}]
    with logins[0].client():
        with pytest.raises(pika.exceptions.AMQPError, match="max-connections"):
            logins[1].amqp()
        with pytest.raises(LimitReached):
            logins[0].client()
        admin.http("DELETE", f"{whose}-limits/{name}/max-connections")
        logins[1].amqp().close()


def test_queues_are_limited_and_an_import_keeps_to_the_limit(admin, logins):
    admin.http("PUT", "vhost-limits/VHOST/max-queues", {"value": 1})
    with logins[0].client() as one, logins[1].client() as two:
        one.channel("first")
        two.channel("first")
        with pytest.raises(Conflict, match="queue limit"):
            two.channel("second")
        with pytest.raises(Conflict, match="queue limit"):
            two.send("x", "second")
    with pytest.raises(urllib.error.HTTPError, match="400"):
        admin.http("POST", "definitions/VHOST", {"queues": [{"name": "second"}]})


def test_a_new_password_counts_and_closes_the_connections_that_used_the_old_one(brokers, admin, logins, name):
    old = [login.amqp() for login in logins]
    with Client(brokers[0].url) as client:
        assert client.set_password(name, "second") == 2
        for connection in old:
            connection.channel()
        assert client.set_password(name, "third", close_connections=True) == 2
    for connection in old:
        with pytest.raises(pika.exceptions.AMQPError):
            connection.channel()
    with logins[1]._replace(password="third").amqp():
        answer = admin.http("PUT", f"users/{name}?close_connections=false", {"password": "fourth"})
        assert answer == {"connections": 1, "closed": False}


@pytest.mark.parametrize("second", [0, 1], ids=["same broker", "other broker"])
def test_a_users_amqp_channels_are_limited_over_all_brokers(admin, logins, name, second):
    admin.http("PUT", f"user-limits/{name}/max-channels", {"value": 1})
    with logins[0].amqp() as first:
        channel, other = first.channel(), logins[second].amqp()
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="max-channels"):
            other.channel()
            other.sleep(10)
        channel.queue_declare("still open")
