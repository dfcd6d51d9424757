"""Tags, topic permissions, policies, limits and the settings of virtual hosts."""

import pika
import pytest

from redmq_client import AccessDenied, Client, Conflict, Full, Invalid, LimitReached, NotFound
from tests.support.channels import fill, listed


@pytest.fixture
def site(server, other, name):
    """The URL of a user of the test's own, in a virtual host of the same name."""
    other.add_vhost(name)
    other.add_user(name, "secret")
    other.grant(name, name, configure=".*", write=".*", read=".*")
    yield f"redmq://{name}:secret@127.0.0.1:{server.port}/{name}"
    other.delete_user(name)
    other.delete_vhost(name)


def row(rows, name):
    return next(each for each in rows if each["name"] == name)


def test_a_tag_lets_a_user_set_policies_but_not_operator_policies(client, connect, site, name):
    user = connect(site)
    with pytest.raises(AccessDenied):
        user.set_policy("short", ".*", {"max-length": 5})
    client.set_tags(name, ["policymaker"])
    user.set_policy("short", ".*", {"max-length": 5, "overflow": "reject-publish"}, apply_to="queues", priority=-1)
    with pytest.raises(AccessDenied):
        user.set_policy("cap", ".*", {"max-length": 9}, operator=True)
    client.set_policy("cap", ".*", {"max-length": 1}, vhost=name, operator=True)
    assert [(each["name"], each["operator"], each["priority"]) for each in user.policies()] == [
        ("short", False, -1),
        ("cap", True, 0),
    ]
    user.send(1, "jobs")
    with pytest.raises(Full):
        user.send(2, "jobs")
    client.delete_policy("cap", vhost=name, operator=True)
    assert listed(user, "jobs")["options"]["max_length"] == 5


@pytest.mark.parametrize(
    ("pattern", "definition", "options"),
    [("(", {"max-length": 1}, {}), (".*", {"max-lenght": 1}, {}), (".*", {"max-length": 1}, {"apply_to": "x"})],
)
def test_a_bad_policy_changes_nothing(other, site, name, pattern, definition, options):
    with pytest.raises(Invalid):
        other.set_policy("bad", pattern, definition, vhost=name, **options)
    assert other.policies(name) == []


def test_a_topic_permission_limits_the_keys_that_a_user_sends_with(client, connect, site, name):
    client.grant_topic(name, "topic", name, write="^eu", read=".*")
    assert row(client.users(), name)["topic_grants"] == [
        {"vhost": name, "exchange": "topic", "write": "^eu", "read": ".*"}
    ]
    user = connect(site)
    user.bind("topic@#", channel="all")
    user.send(1, "topic@eu.order")
    with pytest.raises(AccessDenied):
        user.send(2, "topic@us.order")
    client.revoke_topic(name, vhost=name)
    assert user.send(2, "topic@us.order").routed == 1


def test_limits_are_set_listed_and_cleared(client, site, name):
    client.set_limit("max-connections", 0, user=name)
    client.set_limit("max-queues", 1, vhost=name)
    assert row(client.users(), name)["limits"] == {"max-connections": 0}
    assert row(client.vhosts(), name)["limits"] == {"max-queues": 1}
    with pytest.raises(LimitReached):
        Client(site)
    client.clear_limit("max-connections", user=name)
    with Client(site) as user, user.channel("one"), pytest.raises(Conflict, match="limit"):
        user.channel("two")
    with pytest.raises(NotFound):
        client.clear_limit("max-connections", user=name)
    with pytest.raises(Invalid):
        client.set_limit("max-queues", 1, user=name)


def test_a_virtual_hosts_settings_are_changed_one_at_a_time(server, other, site, name):
    other.add_vhost(name, description="Orders", tags=["eu", "live"])
    other.add_vhost(name, default_queue_type="stream")
    found = row(other.vhosts(), name)
    assert (found["description"], found["tags"], found["default_queue_type"]) == ("Orders", ["eu", "live"], "stream")
    with pika.BlockingConnection(pika.URLParameters(f"{server.amqp_url.removesuffix('/%2F')}/{name}")) as connection:
        connection.channel().queue_declare("events", durable=True)
    with Client(site) as user:
        assert listed(user, "events")["kind"] == "stream"


def test_an_administrator_needs_no_grant_to_administer(client, connect, site, name):
    client.set_tags(name, "administrator")
    client.revoke(name, name)
    with pytest.raises(AccessDenied):
        connect(site)
    admin = connect(site, vhost=False)
    for use in lambda: admin.send(1, "jobs"), lambda: admin.channel("jobs"), admin.channels:
        with pytest.raises(Invalid, match=r"vhost=False|needs a virtual host"):
            use()
    admin.grant(name, name, read=".*")
    assert connect(site).channels() == []


def test_the_cost_of_a_call_is_told_without_making_it(client, connect, site, name):
    user = connect(site)
    user.declare_exchange("orders", "fanout")
    user.bind("orders@", channel="jobs")
    fill(user, "jobs", 5)
    client.set_policy("cap", "jobs", {"max-length": 9}, vhost=name)
    assert user.cost("purge", "jobs")["at_least"] == 5
    assert user.cost("delete_channel", "jobs")["deleted_channels"] == ["jobs"]
    assert user.cost("delete_exchange", "orders")["deleted"]["bindings"] == 1
    assert user.cost("channel", "jobs", max_length=2, overflow="drop-oldest")["at_least"] == 3
    assert client.cost("set_policy", "new", "^j", {"message-ttl": 0}, vhost=name, priority=1)["governs"] == ["jobs"]
    assert client.cost("delete_policy", "cap", vhost=name)["changed"][0]["changes"]["max_length"] == [9, None]
    assert client.cost("delete_vhost", name)["at_most"] == 5
    assert (listed(user, "jobs")["ready"], len(user.bindings()), len(client.policies(name))) == (5, 1, 1)


def test_a_cost_tells_nothing_that_the_user_may_not_see(other, site, name):
    with Client(site) as user:
        user.send(1, "hidden")
        other.grant(name, name, read="^mine$")
        with pytest.raises(NotFound):
            user.cost("purge", "hidden")
        for action in ["delete_vhost", name], ["delete_policy", "cap"], ["set_policy", "all", ".*", {"max-length": 0}]:
            with pytest.raises(AccessDenied):
                user.cost(*action)
        with pytest.raises(Invalid, match="COST is followed"):
            user.call("COST", "SEND", "hidden", "x")
