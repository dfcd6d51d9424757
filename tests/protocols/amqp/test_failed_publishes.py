"""What becomes of a publish that fails, and of the good ones around it."""

import pytest

from redmq_client import Client
from redmq_server.model.amqp.fields import decode_table
from redmq_server.model.amqp.properties import split_properties
from redmq_server.protocols.amqp.codec.frames import method_frame
from tests.protocols.amqp.wire import Wire, pack_properties, publish_frames
from tests.support.server import Server
from tests.support.wait import wait_until

PLUGIN = """
from redmq_server import router

@router.route
class broken:
    def route(self, address, message):
        raise ValueError("a fault in the plugin")
"""


@pytest.fixture(scope="module")
def with_plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "broken.py").write_text(PLUGIN)
    with Server(folder, plugins=[folder / "broken.py"]) as server:
        yield server


@pytest.fixture
def wire(with_plugin, name):
    with Wire(with_plugin.amqp_port) as wire:
        wire.open()
        wire.call(1, "channel.open")
        wire.call(1, "queue.declare", queue=name)
        yield wire


def stored(server, name):
    with Client(server.url) as client:
        return [message.body for message in client.peek(name)]


@pytest.mark.parametrize(
    "mistake",
    [
        publish_frames(1, exchange="missing"),
        publish_frames(1, properties=pack_properties(user_id="another")),
        publish_frames(1, immediate=True),
        method_frame(1, "basic.ack", delivery_tag=9),
    ],
    ids=["unknown exchange", "forged user", "immediate", "unknown tag"],
)
def test_publishes_before_one_that_closes_are_kept(with_plugin, wire, name, mistake):
    wire.write(publish_frames(1, b"before", routing_key=name) + mistake + publish_frames(1, b"after", routing_key=name))
    assert wire.read().name in ("channel.close", "connection.close")
    assert wait_until(lambda: stored(with_plugin, name)) == [b"before"]


@pytest.mark.parametrize("method", ["confirm.select", "tx.select"])
def test_a_publish_keeps_the_mode_in_which_it_was_made(with_plugin, wire, name, method):
    earlier = publish_frames(1, exchange="broken") + publish_frames(1, b"earlier", routing_key=name)
    wire.write(earlier + method_frame(1, method) + publish_frames(1, b"later", routing_key=name))
    assert wire.read().name == f"{method}-ok"
    if method == "tx.select":
        assert wire.call(1, "tx.rollback").name == "tx.rollback-ok"
        assert stored(with_plugin, name) == [b"earlier"]
    else:
        assert wire.read()[1:3] == ("basic.ack", {"delivery_tag": 1, "multiple": False})
        assert stored(with_plugin, name) == [b"earlier", b"later"]


def test_a_handler_that_fails_in_a_transaction_closes_the_channel_and_nothing_is_stored(with_plugin, wire, name):
    wire.call(1, "tx.select")
    wire.write(publish_frames(1, b"good", routing_key=name) + publish_frames(1, exchange="broken"))
    assert wire.call(1, "tx.commit").fields["reply_code"] == 406
    assert stored(with_plugin, name) == []


def test_a_full_queue_in_a_transaction_closes_the_channel_and_the_rest_is_stored(with_plugin, wire, name):
    wire.call(1, "queue.declare", queue=f"{name}-full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    wire.call(1, "tx.select")
    wire.write(publish_frames(1, b"good", routing_key=name) + publish_frames(1, routing_key=f"{name}-full"))
    assert wire.call(1, "tx.commit").fields["reply_code"] == 406
    assert stored(with_plugin, name) == [b"good"]


def test_a_kept_publish_says_why_in_x_death(wire, name):
    wire.write(
        publish_frames(1, name.encode(), pack_properties(expiration="60000"), exchange="broken", routing_key="k")
    )
    while (event := wire.call(1, "basic.get", queue="redmq.failed", no_ack=True)).body != name.encode():
        assert event.name == "basic.get-ok"
    properties = split_properties(event.properties)
    [death] = decode_table(properties["headers"], 9)["x-death"]
    expected = {
        "reason": "failed",
        "queue": "",
        "exchange": "broken",
        "routing-keys": ["k"],
        "original-expiration": "60000",
    }
    assert {field: death[field] for field in expected} == expected
    assert "broken" in death["error"]
    assert "expiration" not in properties


def test_only_the_publishes_before_one_without_permission_are_stored(with_plugin, wire, name):
    with Client(with_plugin.url) as client:
        client.call("ADDUSER", name, "a-long-password")
        client.call("GRANT", name, "/", ".*", f"^({name}|amq\\.default)$", ".*")
    with Wire(with_plugin.amqp_port) as limited:
        limited.open(user=name, password="a-long-password")
        limited.call(1, "channel.open")
        limited.call(1, "confirm.select")
        before, after = (publish_frames(1, body, routing_key=name) for body in (b"before", b"after"))
        limited.write(before + publish_frames(1, exchange="amq.topic") + after)
        assert limited.read()[1:3] == ("basic.ack", {"delivery_tag": 1, "multiple": False})
        assert limited.read().fields["reply_code"] == 403
    assert stored(with_plugin, name) == [b"before"]
