"""AMQPStorm's management client."""

import pytest
from amqpstorm import Connection
from amqpstorm.management import ApiError, ManagementApi

from tests.support.wait import wait_until


@pytest.fixture
def storm(root, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ManagementApi(root.server.http_url, "guest", "guest") as client:
        yield client


def test_it_takes_stock(storm, api):
    node = storm.overview()["node"]
    assert storm.whoami()["name"] == "guest"
    assert storm.cluster_name()["name"] == storm.overview()["cluster_name"]
    assert [each["name"] for each in storm.nodes()] == [storm.node(node)["name"]]
    assert (
        storm.aliveness_test(api.vhost) == storm.healthchecks.get() == storm.healthchecks.get(node) == {"status": "ok"}
    )


def test_it_declares_binds_publishes_gets_and_deletes(storm, api):
    here = {"virtual_host": api.vhost}
    for exchange in ("front", "back"):
        storm.exchange.declare(exchange, "direct", durable=True, **here)
    storm.queue.declare("jobs", durable=True, **here)
    storm.exchange.bind(source="front", destination="back", routing_key="k", **here)
    storm.queue.bind("jobs", "back", "k", **here)
    assert storm.queue.declare("jobs", passive=True, **here)["durable"]
    assert [each["name"] for each in storm.queue.list(name="^j.{3}$", use_regex=True, **here)] == ["jobs"]
    assert [each["destination"] for each in storm.exchange.bindings("front", **here)] == ["back"]
    for body in ("one", "two"):
        assert storm.basic.publish(body, "k", "front", properties={"headers": {"n": 1}}, **here)["routed"]
    [message] = storm.basic.get("jobs", **here)
    assert (message.body, message.properties["headers"]) == ("one", {"n": 1})
    storm.queue.purge("jobs", **here)
    assert storm.basic.get("jobs", **here) == []
    storm.queue.unbind("jobs", "back", "k", **here)
    storm.exchange.unbind(source="front", destination="back", routing_key="k", **here)
    storm.queue.delete("jobs", **here)
    storm.exchange.delete("front", **here)
    for status, refused in [
        (404, lambda: storm.queue.get("jobs", **here)),
        (400, lambda: storm.basic.publish("late", "k", "front", **here)),
        (400, lambda: storm.user.set_permission("nobody", api.vhost)),
    ]:
        with pytest.raises(ApiError) as error:
            refused()
        assert error.value.error_code == status


def test_it_manages_users_and_virtual_hosts(storm, root, name):
    storm.virtual_host.create(name)
    users = [f"{name}-{number}" for number in range(3)]
    for user in users:
        storm.user.create(user, "s3cret", tags=["management"])
    storm.user.set_permission(users[0], name, read_regex="^r")
    assert storm.user.get_permissions(users[0]) == [storm.user.get_permission(users[0], name)]
    assert {each["user"] for each in storm.virtual_host.get_permissions(name)} == {"guest", users[0]}
    assert set(root.names("users/without-permissions")) & set(users) == set(users[1:])
    storm.user.delete_permission(users[0], name)
    storm.user.delete(users[0])
    storm.user.delete(users[1:])
    storm.virtual_host.delete(name)
    assert [each for each in storm.user.list() + storm.virtual_host.list() if name in each["name"]] == []


def test_it_lists_and_closes_a_connection(storm, api):

    with Connection("127.0.0.1", "guest", "guest", api.server.amqp_port, virtual_host=api.vhost) as connection:
        connection.channel()
        [channel] = wait_until(lambda: [each for each in storm.channel.list() if each["vhost"] == api.vhost])
        name = storm.channel.get(channel["name"])["connection_details"]["name"]
        assert storm.connection.get(name)["user"] == "guest"
        storm.connection.close(name)
        wait_until(lambda: connection.is_closed)
