"""What AMQP programs see when a handler changes or rejects their messages."""

import pytest

from redmq_server.model.amqp.fields import Encoded, decode_table, split_table
from redmq_server.model.amqp.properties import split_properties
from tests.protocols.amqp.lab import Lab
from tests.protocols.amqp.wire import pack_properties
from tests.support.server import Server

PLUGIN = """
from redmq_server import Channel, Reject, router

@router.route(pure=True)
class orders:
    def route(self, address, message):
        if "total" not in message.body:
            raise Reject("an order needs a total")
        headers = {name: value for name, value in message.headers.items() if name != "secret"}
        return {
            address: [
                Channel(f"{address.key}.whole"),
                Channel(f"{address.key}.body").with_message(message.replace(body={"total": message.body["total"]})),
                Channel(f"{address.key}.headers").with_message(message.replace(headers=headers | {"seen": True})),
            ]
        }
"""
# Values that would change if they were decoded and encoded again.
ODD_HEADERS = {
    "short": Encoded(b"s\x00\x07"),
    "price": Encoded(b"D\x02\x00\x00\x04\xd2"),
    "text": Encoded(b"S\0\0\0\1\xff"),
}
PROPERTIES = {
    "content_type": "application/vnd.shop+json; charset=utf-8",
    "delivery_mode": 1,
    "correlation_id": b"\xff\x00",
    "timestamp": 5,
    "user_id": "guest",
    "app_id": "shop",
}


@pytest.fixture(scope="module")
def with_plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "orders.py").write_text(PLUGIN)
    with Server(folder, plugins=[folder / "orders.py"]) as server:
        yield server


@pytest.fixture
def channel(with_plugin):
    with Lab(with_plugin.amqp_port) as lab:
        channel = lab.channel()
        for copy in ("whole", "body", "headers"):
            channel.queue(f"~q.{copy}")
        yield channel


def get(channel, queue):
    return channel.ask("basic.get", queue=queue, no_ack=True)


def test_what_a_handler_leaves_alone_arrives_byte_for_byte(channel):
    sent, order = pack_properties(ODD_HEADERS | {"secret": "s"}, **PROPERTIES), b'{ "total": 5, "card": "4111" }'
    channel.publish("~q", order, exchange="orders", raw=sent)
    whole, body, headers = (get(channel, f"~q.{copy}") for copy in ("whole", "body", "headers"))
    assert (whole.properties, whole.body) == (sent, order)
    assert (body.properties, body.body) == (sent, b'{"total":5}')
    assert (headers.properties, headers.body) == (pack_properties(ODD_HEADERS | {"seen": True}, **PROPERTIES), order)
    assert b"secret" not in dict(split_table(split_properties(headers.properties)["headers"]))


def test_a_rejection_is_a_nack_and_the_channel_goes_on(channel):
    channel.confirm()
    channel.publish("~q", "{}", '{"total":1}', exchange="orders", content_type="application/json")
    confirms = {event.fields["delivery_tag"]: event.name for event in channel.take(2)}
    assert confirms == {1: "basic.nack", 2: "basic.ack"}
    assert get(channel, "~q.whole").body == b'{"total":1}'


def test_without_confirms_a_rejected_message_is_kept_with_the_reason(channel):
    channel.publish("~q", "{}", '{"total":1}', exchange="orders", content_type="application/json")
    kept = get(channel, "redmq.failed")
    [death] = decode_table(split_properties(kept.properties)["headers"], 9)["x-death"]
    assert (kept.body, death["exchange"]) == (b"{}", "orders")
    assert "an order needs a total" in death["error"]
    assert get(channel, "~q.whole").body == b'{"total":1}'


def test_a_rejection_fails_a_whole_transaction(channel):
    channel.call("tx.select")
    channel.publish("~q", '{"total":1}', "{}", exchange="orders", content_type="application/json")
    refusal = channel.ask("tx.commit").fields
    assert refusal["reply_code"] == 406
    assert "an order needs a total" in refusal["reply_text"]
    assert get(channel, "~q.whole").name == "basic.get-empty"
