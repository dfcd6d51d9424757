"""Queues, exchanges and bindings at RabbitMQ's paths."""

import pika
import pytest

from tests.protocols.http.api import escape
from tests.support.wait import wait_until


def test_a_queue_is_created_once_and_a_different_declare_is_refused(api):
    body = {"durable": True, "arguments": {"x-max-length": 5}}
    assert [api.request("PUT", "queues/~/jobs", body).status for _ in range(2)] == [201, 204]
    refusal = api.request("PUT", "queues/~/jobs", {"durable": False})
    assert (refusal.status, refusal.json["error"]) == (400, "bad_request")
    assert "inequivalent arg 'durable'" in refusal.reason
    with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
        assert connection.channel().queue_declare("jobs", **body).method.message_count == 0


def test_a_queue_shows_what_is_ready_in_flight_delayed_and_dead(api, native):
    with native.channel("jobs") as channel:
        for number in range(5):
            channel.send(number, "jobs")
        channel.send("later", "jobs", delay=3600)
        channel.receive(10).reject("no good")
        held = channel.receive(10)
        wait_until(lambda: api.get("queues/~/jobs")["messages_dead"] == 1)
        queue = api.get("queues/~/jobs")
        held.ack()
    figures = ("messages", "messages_ready", "messages_unacknowledged", "messages_delayed", "dead_letter_channel")
    assert [queue[name] for name in figures] == [5, 3, 1, 1, "jobs.dead"]
    assert 0 <= queue["oldest_message_age"] < 600
    assert queue["message_stats"]["publish"] == 6
    assert api.get("vhosts/~")["messages_dead"] == 1


def test_options_are_replaced_on_a_channel_that_holds_messages(api, native):
    with native.channel("jobs", max_attempts=9, ttl=3600) as channel:
        channel.send("kept", "jobs")
    api.put("queues/~/jobs/options", ttl=3600, max_length=10)
    queue = api.get("queues/~/jobs")
    assert (queue["options"], queue["messages"]) == ({"ttl": 3600, "max_length": 10}, 1)
    assert queue["effective_options"]["max_attempts"] == 5
    assert "max_lenght" in api.request("PUT", "queues/~/jobs/options", {"max_lenght": 1}).reason
    assert api.request("PUT", "queues/~/absent/options", {}).status == 404


def test_purge_and_conditional_delete(api):
    api.publish("channel", "jobs")
    assert api.request("DELETE", "queues/~/jobs?if-empty=true").status == 400
    api.delete("queues/~/jobs/contents")
    api.delete("queues/~/jobs?if-empty=true")
    missing = api.request("GET", "queues/~/jobs")
    assert (missing.status, missing.json["error"]) == (404, "Object Not Found")


@pytest.mark.parametrize("odd", ["a/b", "a b+c", "100%", "%2F", "ü?#&", "{x}", "..", "a@b", "a\tb"])
def test_any_name_survives_the_path(api, odd):
    part = escape(odd)
    api.put(f"queues/~/{part}")
    api.put(f"exchanges/~/{part}", type="direct")
    created = api.request("POST", f"bindings/~/e/{part}/q/{part}", {"routing_key": odd})
    assert api.publish(odd, odd) == {"routed": True}
    assert [(queue["name"], queue["messages"]) for queue in api.get("queues/~")] == [(odd, 1)]
    api.delete(f"bindings/~/e/{part}/q/{created.headers['Location']}")
    assert api.get("bindings/~?implicit=false") == []


@pytest.mark.parametrize("key", ["order.#", "a b*"])
def test_a_properties_key_need_not_be_escaped_again(api, key):
    api.put("queues/~/jobs")
    api.post(path := "bindings/~/e/amq.topic/q/jobs", routing_key=key, arguments={"kind": "paid"})
    api.delete(f"{path}/{api.get(path)[0]['properties_key']}")
    assert api.get(path) == []


def test_line_breaks_leave_a_declared_name_as_in_rabbitmq(api):
    api.put("queues/~/a%0D%0Ab")
    api.put("exchanges/~/c%0Ad")
    assert api.names("queues/~") == ["ab"]
    assert "cd" in api.names("exchanges/~")


def test_exchanges_have_rabbitmqs_types_and_the_nameless_one_its_name(api):
    api.put("exchanges/~/shards", type="x-consistent-hash", durable=True, arguments={"alternate-exchange": "rest"})
    exchange = api.get("exchanges/~/shards")
    assert (exchange["type"], exchange["handler"], exchange["alternate"]) == ("x-consistent-hash", "hash", "rest")
    assert (exchange["handler_loaded"], exchange["alternate_missing"]) == (True, True)
    assert all(each["handler_loaded"] and not each["alternate_missing"] for each in api.get("exchanges/~?name=amq"))
    assert api.get("exchanges/~/amq.default?columns=name,type") == {"name": "", "type": "direct"}
    assert "'topic'" in api.request("PUT", "exchanges/~/typo", {"type": "topik"}).reason
    api.delete("exchanges/~/shards")
    assert "shards" not in api.names("exchanges/~")


def test_bindings_that_differ_only_in_arguments_are_told_apart(api):
    api.put("queues/~/documents")
    for value in (1, True, "1"):
        api.post("bindings/~/e/amq.headers/q/documents", arguments={"n": value})
    implicit, number, *_ = api.get("queues/~/documents/bindings")
    assert (implicit["source"], implicit["routing_key"]) == ("", "documents")
    api.delete(f"bindings/~/e/amq.headers/q/documents/{escape(number['properties_key'])}")
    left = api.get("exchanges/~/amq.headers/bindings/source")
    assert [repr(binding["arguments"]["n"]) for binding in left] == ["True", "'1'"]


def test_an_exchange_binds_to_an_exchange_and_to_a_broadcast(api, native):
    api.post("bindings/~/e/amq.topic/e/amq.fanout", routing_key="news.#")
    api.post("bindings/~/e/amq.fanout/b/wire")
    assert [each["properties_key"] for each in api.get("exchanges/~/amq.fanout/bindings/destination")] == ["news.%23"]
    with native.listen("broadcast@wire") as listener:
        api.publish("amq.topic", "news.today", "hello")
        assert listener.receive(30).body == b"hello"


def test_lists_are_searched_sorted_and_paged(api):
    api.load(queues=[{"name": f"q{number:02}"} for number in range(25)])
    for key in ("q07", "q07", "q13"):
        api.publish("amq.default", key)
    assert api.get("queues/~?page=2&page_size=4&name=Q1&columns=name") == {
        "total_count": 25,
        "filtered_count": 10,
        "item_count": 4,
        "page": 2,
        "page_count": 3,
        "page_size": 4,
        "items": [{"name": name} for name in ("q14", "q15", "q16", "q17")],
    }
    deepest = api.get("queues/~?page=1&page_size=2&sort=messages&sort_reverse=true&columns=name,message_stats.publish")
    assert deepest["items"] == [
        {"name": "q07", "message_stats": {"publish": 2}},
        {"name": "q13", "message_stats": {"publish": 1}},
    ]
    assert api.names("queues/~?sort=message_stats.publish")[-2:] == ["q13", "q07"]
    assert api.names("queues/~?name=^q.4$&use_regex=true") == ["q04", "q14", "q24"]
    assert api.request("GET", "queues/~?page=9").json["error"] == "page_out_of_range"
    assert api.get("queues/~?page=9&clamp=true")["page"] == 1


def test_a_policy_takes_effect_and_is_shown(api):
    api.put("queues/~/capped")
    api.put("policies/~/cap", pattern="^cap", definition={"max-length": 1})
    for body in ("old", "new"):
        api.publish("amq.default", "capped", body)
    assert api.get("queues/~/capped?columns=policy,messages") == {"policy": "cap", "messages": 1}
    api.delete("policies/~/cap")
    assert api.get("queues/~/capped")["policy"] is None


def test_the_map_is_bounded_and_searchable(api):
    bindings = [{"source": "topic", "destination": "jobs", "routing_key": f"key.{number}"} for number in range(200)]
    api.load(queues=[{"name": "jobs"}], bindings=bindings)
    whole = api.get("map/~")
    assert (whole["total"], len(whole["bindings"])) == (200, 60)
    assert [binding["key"] for binding in api.get("map/~?name=key.199")["bindings"]] == ["key.199"]


@pytest.mark.parametrize(
    ("queue", "fields", "status"),
    [
        ("amq.mine", {}, 401),
        ("amq.rabbitmq.reply-to.mine", {}, 401),
        ("fleeting", {"arguments": {"x-queue-type": "quorum"}}, 400),
        ("fleeting", {"durable": True, "auto_delete": True, "arguments": {"x-queue-type": "quorum"}}, 400),
    ],
)
def test_a_queue_that_amqp_would_refuse_is_refused(api, queue, fields, status):
    assert api.request("PUT", f"queues/~/{queue}", fields).status == status
    assert api.names("queues/~") == []


def test_defaults_and_the_names_of_bindings_are_rabbitmqs(api):
    api.put("exchanges/~/plain")
    api.put("queues/~/jobs")
    api.post("bindings/~/e/plain/q/jobs", routing_key="a b+c")
    assert api.get("exchanges/~/plain")["type"] == "direct"
    assert [each["properties_key"] for each in api.get("bindings/~/e/plain/q/jobs")] == ["a+b%2Bc"]
    assert [each["routing_key"] for each in api.get("bindings/~/e/amq.default/q/jobs")] == ["jobs"]
    api.delete("bindings/~/e/plain/q/jobs/a+b%252Bc")


def test_a_misspelt_policy_key_is_refused_and_rabbitmqs_own_are_kept(api):
    answer = api.request("PUT", "policies/~/cap", {"pattern": "", "definition": {"max-lenght": 1}})
    assert (answer.status, api.get("policies/~")) == (400, [])
    assert "'max-lenght'" in answer.reason
    api.put("policies/~/cap", pattern="", definition={"max-length": 1, "ha-mode": "all", "queue-mode": "lazy"})
