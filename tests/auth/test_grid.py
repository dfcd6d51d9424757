"""Every operation, through every front end that has it, for every role.

The roles are a user with exactly the permissions that the operation needs, users who lack just one of those, a user
with none, and an administrator with none.
"""

import re

import pytest

from redmq_client import AccessDenied, Client
from tests.auth.doors import DOORS, Login

RIGHTS = ("configure", "write", "read")


def publish(exchange, key):
    body = {"routing_key": key, "payload": "x", "payload_encoding": "string", "properties": {}}
    return {
        "native": lambda client: client.send("x", (exchange, key)),
        "amqp": lambda channel: channel.basic_publish(exchange, key, b"x"),
        "http": ("POST", f"exchanges/VHOST/{exchange or 'amq.default'}/publish", body),
        "resp": ("SEND", exchange, "x", "KEY", key),
    }


DEAD_LETTERS = {"x-dead-letter-exchange": "ex", "x-dead-letter-routing-key": "key"}
ALTERNATE = {"alternate-exchange": "ex"}

# What each operation needs, as (right, name), and how each front end asks for it.
OPERATIONS = {
    "send to an exchange": ([("write", "ex")], publish("ex", "key")),
    "send to a channel": ([("write", "jobs")], publish("channel", "jobs")),
    "send to a new channel": ([("write", "new"), ("configure", "new")], publish("channel", "new")),
    "send to a broadcast": ([("write", "news")], publish("broadcast", "news")),
    "send through a plugin": ([("write", "naming"), ("write", "jobs")], publish("naming", "channel:jobs")),
    "create through a plugin": (
        [("write", "naming"), ("write", "new"), ("configure", "new")],
        publish("naming", "channel:new"),
    ),
    "broadcast through a plugin": ([("write", "naming"), ("write", "news")], publish("naming", "broadcast:news")),
    "route on through a plugin": ([("write", "naming"), ("write", "ex")], publish("naming", "exchange:ex@key")),
    "receive": (
        [("read", "jobs")],
        {
            "native": lambda client: client.channel("jobs").receive(0),
            "amqp": lambda channel: channel.basic_get("jobs"),
            "http": ("POST", "queues/VHOST/jobs/get", {"ackmode": "ack_requeue_true"}),
            "resp": ("RECEIVE", "jobs", "0"),
        },
    ),
    "consume": (
        [("read", "jobs")],
        {
            "native": lambda client: list(client.channel("jobs").messages(idle=0.05)),
            "amqp": lambda channel: channel.basic_consume("jobs", print),
        },
    ),
    "peek": (
        [("read", "jobs")],
        {
            "native": lambda client: client.peek("jobs"),
            "http": ("GET", "queues/VHOST/jobs/messages"),
            "resp": ("PEEK", "jobs"),
        },
    ),
    "replay": (
        [("read", "jobs")],
        {
            "native": lambda client: client.replay("jobs"),
            "http": ("POST", "queues/VHOST/jobs/replay", {}),
            "resp": ("REPLAY", "jobs"),
        },
    ),
    "purge": (
        [("read", "jobs")],
        {
            "native": lambda client: client.purge("jobs"),
            "amqp": lambda channel: channel.queue_purge("jobs"),
            "http": ("DELETE", "queues/VHOST/jobs/contents"),
            "resp": ("PURGE", "jobs"),
        },
    ),
    "tap an exchange": ([("read", "ex")], {"native": lambda client: client.listen("ex@key")}),
    "tap a channel": ([("read", "jobs")], {"native": lambda client: client.listen("channel@jobs")}),
    "listen": ([("read", "news")], {"native": lambda client: client.listen("broadcast@news")}),
    "explain": (
        [("write", "ex"), ("read", "ex")],
        {
            "native": lambda client: client.explain("ex@key"),
            "http": ("POST", "exchanges/VHOST/ex/explain", publish("ex", "key")["http"][2]),
            "resp": ("EXPLAIN", "ex@key"),
        },
    ),
    "declare a channel": (
        [("configure", "new")],
        {
            "native": lambda client: client.channel("new"),
            "amqp": lambda channel: channel.queue_declare("new"),
            "http": ("PUT", "queues/VHOST/new", {}),
            "resp": ("DECLARE", "new"),
        },
    ),
    "change options": (
        [("configure", "jobs")],
        {
            "native": lambda client: client.channel("jobs", ttl=60),
            "amqp": lambda channel: channel.queue_declare("jobs", arguments={"x-message-ttl": 60_000}),
            "http": ("PUT", "queues/VHOST/jobs/options", {"ttl": 60}),
            "resp": ("DECLARE", "jobs", "OPTIONS", '{"ttl": 60}'),
        },
    ),
    "set a dead-letter address": (
        [("configure", "new"), ("read", "new"), ("write", "ex")],
        {
            "native": lambda client: client.channel("new", dead_letter="ex@key"),
            "amqp": lambda channel: channel.queue_declare("new", arguments=DEAD_LETTERS),
            "http": ("PUT", "queues/VHOST/new", {"arguments": DEAD_LETTERS}),
            "resp": ("DECLARE", "new", "OPTIONS", '{"dead_letter": "ex@key"}'),
        },
    ),
    "delete a channel": (
        [("configure", "jobs")],
        {
            "native": lambda client: client.delete_channel("jobs"),
            "amqp": lambda channel: channel.queue_delete("jobs"),
            "http": ("DELETE", "queues/VHOST/jobs"),
            "resp": ("DELETE", "jobs"),
        },
    ),
    "declare an exchange with an alternate": (
        [("configure", "new"), ("read", "new"), ("write", "ex")],
        {
            "native": lambda client: client.declare_exchange("new", "topic", alternate="ex"),
            "amqp": lambda channel: channel.exchange_declare("new", "topic", arguments=ALTERNATE),
            "http": ("PUT", "exchanges/VHOST/new", {"type": "topic", "arguments": ALTERNATE}),
            "resp": ("EXCHANGE", "new", "topic", "ALTERNATE", "ex"),
        },
    ),
    "delete an exchange": (
        [("configure", "ex")],
        {
            "native": lambda client: client.delete_exchange("ex"),
            "amqp": lambda channel: channel.exchange_delete("ex"),
            "http": ("DELETE", "exchanges/VHOST/ex"),
            "resp": ("DELEXCHANGE", "ex"),
        },
    ),
    "bind": (
        [("read", "ex"), ("write", "other")],
        {
            "native": lambda client: client.bind("ex@key", channel="other"),
            "amqp": lambda channel: channel.queue_bind("other", "ex", "key"),
            "http": ("POST", "bindings/VHOST/e/ex/q/other", {"routing_key": "key"}),
            "resp": ("BIND", "other", "ex@key"),
        },
    ),
    "bind an exchange": (
        [("read", "ex"), ("write", "topic")],
        {
            "native": lambda client: client.bind("ex@key", exchange="topic"),
            "amqp": lambda channel: channel.exchange_bind("topic", "ex", "key"),
            "http": ("POST", "bindings/VHOST/e/ex/e/topic", {"routing_key": "key"}),
            "resp": ("BIND", "topic", "ex@key", "TO", "exchange"),
        },
    ),
    "unbind": (
        [("read", "ex"), ("write", "jobs")],
        {
            "native": lambda client: client.unbind("ex@key", channel="jobs"),
            "amqp": lambda channel: channel.queue_unbind("jobs", "ex", "key"),
            "http": ("DELETE", "bindings/VHOST/e/ex/q/jobs/key"),
            "resp": ("UNBIND", "jobs", "ex@key"),
        },
    ),
}

ADMINISTRATION = {
    "add a user": {
        "native": lambda client: client.add_user("intruder", "x"),
        "http": ("PUT", "users/intruder", {"password": "x", "tags": ""}),
        "resp": ("ADDUSER", "intruder", "x"),
    },
    "set another's password": {
        "native": lambda client: client.set_password("guest", "x"),
        "http": ("PUT", "users/guest", {"password": "x", "tags": "administrator"}),
        "resp": ("PASSWD", "guest", "x"),
    },
    "list users": {"native": lambda client: client.users(), "http": ("GET", "users"), "resp": ("USERS",)},
    "delete a user": {"native": lambda client: client.delete_user("guest"), "http": ("DELETE", "users/guest")},
    "grant": {
        "native": lambda client: client.grant("guest", read=""),
        "http": ("PUT", "permissions/%2F/guest", dict.fromkeys(RIGHTS, "")),
    },
    "revoke": {"native": lambda client: client.revoke("guest"), "http": ("DELETE", "permissions/%2F/guest")},
    "add a vhost": {"native": lambda client: client.add_vhost("intruded"), "http": ("PUT", "vhosts/intruded", {})},
    "delete a vhost": {"native": lambda client: client.delete_vhost("/"), "http": ("DELETE", "vhosts/%2F")},
    "set a policy": {"http": ("PUT", "policies/VHOST/p", {"pattern": ".*", "definition": {"max-length": 0}})},
    "export": {"native": lambda client: client.export_definitions(), "http": ("GET", "definitions")},
    "import": {
        "native": lambda client: client.import_definitions(b'{"queues": []}'),
        "http": ("POST", "definitions", {"queues": []}),
    },
}


def only(needs):
    names = {right: [re.escape(name) for each, name in needs if each == right] for right in RIGHTS}
    return {right: f"^({'|'.join(found)})$" if found else "" for right, found in names.items()}


def all_but(right, name):
    return dict.fromkeys(RIGHTS, ".*") | {right: f"^(?!{re.escape(name)}$)"}


def state(owner):
    channels = [(row["name"], row["received"], row["options"]) for row in owner.channels()]
    return channels, owner.exchanges(), owner.bindings()


@pytest.fixture(scope="module")
def cast(server):
    """A user and an administrator, shared because hashing a password is slow."""
    with Client(server.url) as client:
        client.add_user("member", "secret")
        client.add_user("chief", "secret", administrator=True)


@pytest.mark.usefixtures("cast")
@pytest.mark.parametrize(("operation", "door"), [(op, door) for op, (_, ways) in OPERATIONS.items() for door in ways])
def test_an_operation_needs_exactly_its_permissions(server, owner, name, operation, door):
    needs, ways = OPERATIONS[operation]
    before = state(owner)
    for user, patterns in [("chief", {}), ("member", {}), *(("member", all_but(*need)) for need in needs)]:
        owner.grant(user, name, **patterns)
        with pytest.raises(AccessDenied):
            DOORS[door](Login(server, user, "secret", name), ways[door])
    assert state(owner) == before

    owner.grant("member", name, **only(needs))
    DOORS[door](Login(server, "member", "secret", name), ways[door])


@pytest.mark.usefixtures("cast")
@pytest.mark.parametrize(("operation", "door"), [(op, door) for op, ways in ADMINISTRATION.items() for door in ways])
def test_no_pattern_makes_an_administrator(server, owner, name, operation, door):
    owner.grant("member", name, **dict.fromkeys(RIGHTS, ".*"))
    with pytest.raises(AccessDenied):
        DOORS[door](Login(server, "member", "secret", name), ADMINISTRATION[operation][door])
