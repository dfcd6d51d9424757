"""The way back: RabbitMQ imports what RedMQ exports."""

import json

import pytest

from redmq_client import Client
from tests.protocols.http.api import Api
from tests.protocols.http.test_definitions import EXPORT
from tests.support.rabbitmq import RabbitMQ
from tests.support.server import Server

PLUGIN = """
from redmq_server import router

@router.route(pure=True)
class mine:
    def route(self, address, message):
        return {}
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "mine.py"
    path.write_text(PLUGIN)
    return path


@pytest.fixture(scope="module")
def exported(tmp_path_factory, plugin):
    """A RabbitMQ's definitions, and one of everything that RabbitMQ has no word for."""
    with Server(tmp_path_factory.mktemp("old"), plugins=[plugin]) as server, Client(server.url) as client:
        client.import_definitions(EXPORT)
        client.add_user("anna", "a-long-password")
        client.grant("anna", "/", read=".*")
        client.declare_exchange("custom", "mine")
        client.channel("jobs", max_attempts=2)
        for address in ("custom@a", "topic@a.#"):
            client.bind(address, channel="jobs")
        client.bind("amq.topic@b", exchange="custom")
        client.bind("amq.topic@c", broadcast="news")
        api = Api(server)
        api.put("queues/~/limited", durable=True, arguments={"x-delivery-limit": 3})
        api.load(queues=[{"name": "events", "redmq": {"native": True, "options": {"stream": True, "retain": 90.5}}}])
        api.put("policies/~/paced", pattern="^jobs$", definition={"rate": 5})
        api.put("policies/~/both", pattern="^limited$", definition={"rate": 0.5, "max-length": 9})
        return client.export_definitions()


def test_redmq_gets_back_all_that_is_kept_out_of_rabbitmqs_way(exported, start_server, plugin):
    assert {user["hashing_algorithm"][:7] for user in exported["users"]} == {"rabbit_"}
    assert [exchange["name"] for exchange in exported["plugin_exchanges"]] == ["custom"]
    server = start_server(plugins=[plugin])
    with Client(server.url) as client:
        client.import_definitions(json.dumps(exported).encode())
        copied = client.export_definitions()
    for section in ("queues", "policies", "native_policies", "plugin_exchanges", "plugin_bindings"):
        assert sorted(copied[section], key=str) == sorted(exported[section], key=str)
    assert Api(server, "/", "anna", "a-long-password").get("queues/~/limited")["arguments"] == {"x-delivery-limit": 3}
    assert Api(server).get("policies/~/both")["definition"] == {"rate": 0.5, "max-length": 9}


def test_a_hash_that_is_put_into_an_exported_user_takes_effect(exported, server, client, name):
    [anna], [ops] = ([user for user in exported["users"] if user["name"] == each] for each in ("anna", "ops"))
    edited = anna | {"name": name} | {key: ops[key] for key in ("password_hash", "hashing_algorithm")}
    client.import_definitions(json.dumps({"users": [edited]}).encode())
    assert Api(server, "/", name, "ops-password").get("whoami")["name"] == name


@pytest.mark.compat
def test_rabbitmq_imports_the_export(exported, tmp_path):
    with RabbitMQ(tmp_path, management=True) as rabbitmq:
        api = Api(rabbitmq)
        api.post("definitions", **exported)
        found = api.get("definitions")
        assert Api(rabbitmq, "shop", "ops", "ops-password").get("whoami")["name"] == "ops"
        assert "anna" in api.names("users")
    for section in ("vhosts", "queues", "exchanges", "policies"):
        assert {entry["name"] for entry in found[section]} == {entry["name"] for entry in exported[section]}
    assert len(found["bindings"]) == len(exported["bindings"])
    [events] = [queue for queue in found["queues"] if queue["name"] == "events"]
    assert events["arguments"] == {"x-queue-type": "stream", "x-max-age": "91s"}
