"""A virtual host's default queue type, in declares, imports and exports."""

import json

import pika
import pytest

from redmq_client import Client, Invalid
from tests.protocols.http.api import Api


def load(client, **sections):
    return client.import_definitions(json.dumps(sections).encode())


def types(api):
    return {queue["name"]: queue["type"] for queue in api.get("queues/~")}


@pytest.fixture
def api(server, name):
    return Api(server).new_vhost(name)


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_declare_that_names_no_type_gets_the_default_if_it_can_have_it(api, connect, kind):
    channel = connect(api)
    channel.queue_declare("earlier", durable=True)
    api.put("vhosts/~", default_queue_type=kind)
    for _ in range(2):
        channel.queue_declare("earlier", durable=True)
        channel.queue_declare("plain", durable=True)
        channel.queue_declare("plain", durable=True, arguments={"x-queue-type": kind})
        channel.queue_declare("named", durable=True, arguments={"x-queue-type": "classic"})
        channel.queue_declare("transient")
        channel.queue_declare("private", durable=True, exclusive=True)
    api.put("queues/~/over-http", durable=True)
    with Client(api.url) as client:
        client.channel("native")
    classic = dict.fromkeys(["earlier", "named", "transient", "private", "native"], "classic")
    assert types(api) == classic | {"plain": kind, "over-http": kind}
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="inequivalent arg 'x-queue-type'"):
        channel.queue_declare("plain", durable=True, arguments={"x-queue-type": "classic"})


@pytest.mark.parametrize(
    "setting", [{"default_queue_type": "quorum"}, {"metadata": {"default_queue_type": "quorum"}}], ids=str
)
def test_an_import_sets_the_default_and_an_export_keeps_each_queues_type(api, client, connect, name, setting):
    queues = [{"name": "plain"}, {"name": "typed", "type": "quorum"}, {"name": "old", "type": "classic"}]
    report = load(client, vhosts=[{"name": name} | setting], queues=[queue | {"vhost": name} for queue in queues])
    assert report["skipped"] == []
    assert types(api) == {"plain": "quorum", "typed": "quorum", "old": "classic"}
    connect(api).queue_declare("typed", durable=True)
    exported = client.export_definitions(name)
    assert {queue["name"]: queue["arguments"]["x-queue-type"] for queue in exported["queues"]} == types(api)
    assert api.load(**exported)["unchanged"] == {"queues": 3}


def test_an_import_leaves_alone_the_settings_that_it_does_not_give(api, client, name):
    api.put("vhosts/~", description="The shop", tags="production, eu", default_queue_type="quorum")
    assert load(client, vhosts=[{"name": name, "default_queue_type": "undefined"}])["unchanged"] == {"vhosts": 1}
    [entry] = [vhost for vhost in client.export_definitions()["vhosts"] if vhost["name"] == name]
    assert entry["metadata"] == {
        "description": "The shop",
        "tags": ["production", "eu"],
        "default_queue_type": "quorum",
    }


def test_an_unknown_type_is_refused(client, name):
    with pytest.raises(Invalid, match="one of classic, quorum, stream"):
        load(client, vhosts=[{"name": name, "default_queue_type": "lazy"}])
