"""Publishing, getting, browsing, replaying and explaining over HTTP."""

import base64

import pika
import pytest

from tests.support.wait import wait_until

PROPERTIES = {
    "content_type": "application/json",
    "headers": {"n": 1, "nested": {"list": [True, "é", 1.5]}},
    "delivery_mode": 2,
    "correlation_id": "c",
    "message_id": "m",
    "timestamp": 1_700_000_000,
    "type": "order",
}


def get(api, name, ackmode, **more):
    return api.post(f"queues/~/{name}/get", ackmode=ackmode, **more)


def test_properties_reach_http_amqp_and_native_readers(api, native):
    api.publish("channel", "jobs", '{"id": 7}', **PROPERTIES)
    assert get(api, "jobs", "ack_requeue_true") == [
        {
            "exchange": "channel",
            "routing_key": "jobs",
            "redelivered": False,
            "message_count": 0,
            "properties": PROPERTIES,
            "payload": '{"id": 7}',
            "payload_encoding": "string",
            "payload_bytes": 9,
        }
    ]
    with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
        _, properties, _ = connection.channel().basic_get("jobs")
    assert (properties.message_id, properties.timestamp, properties.type) == ("m", 1_700_000_000, "order")
    with native.channel("jobs") as channel, channel.receive(30) as message:
        assert (message.body, message.headers) == ({"id": 7}, PROPERTIES["headers"])


def test_each_ack_mode_settles_as_it_says(api):
    for number in range(4):
        api.publish("channel", "jobs", str(number))
    for _ in range(4):
        for mode in ("ack_requeue_true", "reject_requeue_true"):
            assert [each["payload"] for each in get(api, "jobs", mode, count=9)] == ["0", "1", "2", "3"]
    assert [each["payload"] for each in get(api, "jobs", "ack_requeue_false", count="2")] == ["0", "1"]
    get(api, "jobs", "reject_requeue_false")
    wait_until(lambda: api.get("queues/~/jobs")["messages_dead"] == 1)
    [dead] = get(api, "jobs.dead", "ack_requeue_false")
    assert (dead["payload"], dead["properties"]["headers"]["x-death"][0]["reason"]) == ("2", "rejected")
    assert api.get("queues/~/jobs")["messages"] == 1


def test_binary_is_shown_in_base64_and_text_is_cut_at_a_character(api):
    encoded = base64.b64encode(b"\xff\x00").decode()
    api.post("exchanges/~/channel/publish", routing_key="jobs", payload=encoded, payload_encoding="base64")
    api.publish("channel", "jobs", "aéé")
    shown = api.get("queues/~/jobs/messages?truncate=4")
    assert [(each["payload"], each["payload_encoding"], each["payload_bytes"]) for each in shown] == [
        (encoded, "base64", 2),
        ("aé", "string", 5),
    ]


def test_headers_that_json_has_no_form_for_are_still_shown(api, native):
    native.send("", "jobs", headers={"raw": b"\xff", "keys": {None: 1, 2: float("inf")}})
    assert api.get("queues/~/jobs/messages")[0]["headers"] == {"raw": "/w==", "keys": {"None": 1, "2": None}}
    assert get(api, "jobs", "ack_requeue_false")[0]["properties"]["headers"]["raw"] == "/w=="


def test_an_unroutable_publish_says_why(api):
    api.load(
        queues=[{"name": "pets"}], bindings=[{"source": "topic", "destination": "pets", "routing_key": "*.orange"}]
    )
    answer = api.publish("topic", "fox.Orange")
    assert answer["routed"] is False
    assert "`Orange`" in answer["reason"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"payload": "%%", "payload_encoding": "base64"}, "base64"),
        ({"payload": "\ud800"}, "UTF-8"),
        ({"properties": {"priority": 256}}, "priority"),
        ({"properties": {"expiration": "soon"}}, "expiration"),
        ({"properties": {"user_id": "someone"}}, "user_id"),
        ({"properties": {"message_id": "x" * 256}}, "message_id"),
        ({"payload": "x" * (16 * 2**20 + 1)}, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_publish_names_its_cause_and_stores_nothing(api, change, cause):
    answer = api.request("POST", "exchanges/~/channel/publish", {"routing_key": "jobs"} | change)
    assert answer.status == 400
    assert cause in answer.reason
    assert api.get("queues/~") == []


def test_an_unknown_property_is_left_out_and_named(api):
    assert api.publish("channel", "jobs", header={}, type="t") == {"routed": True, "ignored_properties": ["header"]}
    assert api.post("queues/~/jobs/get", ackmode="ack_requeue_false")[0]["properties"] == {"type": "t"}


def test_browsing_pages_and_consumes_nothing(api, native):
    with native.channel("jobs") as channel:
        channel.send_many((str(number), "jobs") for number in range(700))
        assert [each["payload"] for each in api.get("queues/~/jobs/messages?start=50&count=600")] == [
            str(number) for number in range(50, 650)
        ]
        with channel.receive(30) as first:
            assert (first.body, first.attempt) == ("0", 1)


def test_a_dead_letter_shows_its_error_and_is_replayed_by_id(api, native):
    with native.channel("jobs") as channel:
        for body in ("first", "second"):
            channel.send(body, "jobs")
            channel.receive(30).reject(f"{body} failed")
    wait_until(lambda: api.get("queues/~/jobs")["messages_dead"] == 2)
    _, second = api.get("queues/~/jobs.dead/messages")
    assert (second["deaths"][0]["error"], second["deaths"][0]["channel"]) == ("second failed", "jobs")
    assert api.post("queues/~/jobs.dead/replay", ids=[second["id"]])["replayed"] == 1
    assert [each["payload"] for each in api.get("queues/~/jobs/messages")] == ["second"]
    assert api.post("queues/~/jobs.dead/replay")["replayed"] == 1
    assert api.get("queues/~/jobs?columns=messages,messages_dead") == {"messages": 2, "messages_dead": 0}


def test_explain_shows_the_path_and_sends_nothing(api):
    bindings = [{"source": "headers", "destination": name, "arguments": {"n": n}} for name, n in (("a", 1), ("b", "1"))]
    api.load(queues=[{"name": "a"}, {"name": "b"}], bindings=bindings)
    explanation = api.post("exchanges/~/headers/explain", routing_key="", properties={"headers": {"n": 1}})
    assert [place["name"] for place in explanation["destinations"]] == ["a"]
    assert explanation["hops"][0]["misses"][0]["binding"]["destination"] == "b"
    assert api.get("vhosts/~")["messages"] == 0


def test_of_one_send_that_died_in_two_channels_only_the_named_letter_is_replayed(api, native):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    api.load(
        queues=[{"name": "dead"}, *({"name": name, "arguments": arguments} for name in ("Left", "Right"))],
        bindings=[{"source": "amq.fanout", "destination": name} for name in ("Left", "Right")],
    )
    api.publish("amq.fanout", "")
    for name in "Left", "Right":
        api.post(f"queues/~/{name}/get", ackmode="reject_requeue_false")
    wait_until(lambda: api.get("queues/~/dead")["messages"] == 2)
    left, right = sorted(api.get("queues/~/dead/messages"), key=lambda letter: letter["replay_id"])
    assert right["replay_id"] in api.request("POST", "queues/~/dead/replay", {"ids": [left["id"]]}).reason
    assert api.post("queues/~/dead/replay", ids=[right["replay_id"]])["replayed"] == 1
    assert [api.get(f"queues/~/{name}")["messages"] for name in ("Left", "Right", "dead")] == [0, 1, 1]
