"""Topic permissions, and what users who came from RabbitMQ may not do."""

import json

import pika
import pytest

from redmq_client import AccessDenied, Invalid
from tests.auth import doors
from tests.auth.doors import Login

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


@pytest.fixture
def import_user(server, owner, name):
    def add(patterns, tags="", **sections):
        user = {"name": name, "password": "secret", "tags": tags}
        file = {"users": [user], "permissions": [{"user": name, "vhost": name, **patterns}], **sections}
        owner.import_definitions(json.dumps(file).encode())
        return Login(server, name, "secret", name)

    return add


@pytest.fixture
def tenant(import_user, name):
    keys = {"write": r"^{username}\.", "read": r"^{vhost}\."}
    grant = {"user": name, "vhost": name, "exchange": "amq.topic", **keys}
    return import_user(EVERYTHING, "management", topic_permissions=[grant])


@pytest.mark.parametrize(
    ("door", "action"),
    [
        (doors.native, lambda key: lambda client: client.bind(f"amq.topic@{key}", channel="jobs")),
        (doors.native, lambda key: lambda client: client.unbind(f"amq.topic@{key}", channel="jobs")),
        (doors.native, lambda key: lambda client: client.listen(f"amq.topic@{key}").close()),
        (doors.native, lambda key: lambda client: client.explain(f"amq.topic@{key}")),
        (doors.native, lambda key: lambda client: client.channel("other", dead_letter=f"amq.topic@{key}")),
        (doors.amqp, lambda key: lambda channel: channel.basic_publish("amq.topic", key, b"")),
        (doors.amqp, lambda key: lambda channel: channel.queue_bind("jobs", "amq.topic", key)),
        (doors.http, lambda key: ("POST", "exchanges/VHOST/amq.topic/publish", {"routing_key": key, "payload": ""})),
    ],
    ids=["bind", "unbind", "tap", "explain", "dead letters", "AMQP publish", "AMQP bind", "HTTP publish"],
)
def test_topic_permissions_allow_only_the_users_own_keys(tenant, name, door, action):
    door(tenant, action(f"{name}.paid"))
    with pytest.raises(AccessDenied, match="topic permission"):
        door(tenant, action("other.paid"))


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_further_keys_need_topic_permission_too(tenant, name, header):
    properties = pika.BasicProperties(headers={header: ["other.paid"]})
    with pytest.raises(AccessDenied, match="topic permission"):
        doors.amqp(tenant, lambda channel: channel.basic_publish("amq.topic", f"{name}.paid", b"", properties))


def test_an_administrator_sees_exports_and_removes_topic_permissions(server, owner, tenant, name):
    admin = Login(server, "guest", "guest", name)
    [row] = admin.http("GET", f"topic-permissions/VHOST/{name}")
    assert row["write"] == r"^{username}\."
    del row["etag"]
    assert row in owner.export_definitions()["topic_permissions"]
    admin.http("DELETE", f"topic-permissions/VHOST/{name}")
    doors.native(tenant, lambda client: client.bind("amq.topic@#", channel="jobs"))


def test_an_imported_consumer_only_consumes_even_after_an_export_and_import(owner, import_user):
    consumer = import_user({"configure": "^jobs$", "write": "^jobs$", "read": "^(jobs|ex)$"})
    assert owner.import_definitions(json.dumps(owner.export_definitions()).encode())["updated"] == []
    doors.amqp(consumer, lambda channel: channel.basic_get("jobs"))
    for door, action in [
        (doors.amqp, lambda channel: channel.basic_publish("", "jobs", b"")),
        (doors.native, lambda client: client.send("x", "jobs")),
        (doors.native, lambda client: client.channels()),
        (doors.native, lambda client: client.channel()),
        (doors.native, lambda client: client.listen("ex@key")),
        (doors.native, lambda client: client.set_password(consumer.user, "other")),
        (doors.http, ("DELETE", "queues/VHOST/jobs")),
    ]:
        with pytest.raises(AccessDenied):
            door(consumer, action)


def test_a_native_user_keeps_its_rights_through_an_export_and_import(owner, add_user, name):
    sender = add_user(write="^jobs$")
    exported = owner.export_definitions()
    # As the first release wrote it, with no word of where a user came from.
    [user] = [user for user in exported["users"] if user["name"] == name]
    user |= {"password_hash": user.pop("redmq")["password_hash"], "hashing_algorithm": "argon2"}
    owner.delete_user(name)
    owner.import_definitions(json.dumps(exported).encode())
    doors.native(sender, lambda client: client.send("x", "jobs"))
    assert sender.http("GET", "whoami")["name"] == name


@pytest.mark.parametrize(
    ("component", "value"),
    [("vhost-limits", {"max-exchanges": 1}), ("operator_policy", {"pattern": "", "definition": {"max-colour": 1}})],
)
def test_a_restriction_that_cannot_be_kept_stops_the_import(owner, import_user, name, component, value):
    with pytest.raises(Invalid, match=r"max-(exchanges|colour)"):
        import_user(EVERYTHING, parameters=[{"vhost": name, "component": component, "name": "n", "value": value}])
    assert name not in [user["name"] for user in owner.users()]


@pytest.mark.parametrize("body", [{"password_hash": "", "tags": ""}, {"tags": ""}])
def test_a_put_with_no_password_locks_the_user_out(server, add_user, name, body):
    user = add_user(**EVERYTHING)
    Login(server, "guest", "guest", name).http("PUT", f"users/{name}", body)
    with pytest.raises(AccessDenied):
        user.client()


def test_a_replay_needs_topic_permission_for_further_keys(server, owner, tenant, name):
    properties = pika.BasicProperties(headers={"CC": ["other.paid"]})
    admin = Login(server, "guest", "guest", name)
    doors.amqp(admin, lambda channel: channel.basic_publish("amq.topic", f"{name}.paid", b"", properties))
    owner.bind("amq.topic@other.#", channel="other")
    with tenant.client() as client:
        assert "topic permission" in client.replay("redmq.unroutable")["error"]
