"""Streams over HTTP."""

import pytest

from tests.protocols.http.test_monitoring import scrape, values

EVENTS = "queues/~/events"


@pytest.fixture
def events(api, native):
    """Five messages, of which the cursor `billing` has acked two."""
    api.put(EVENTS, durable=True, arguments={"x-queue-type": "stream", "x-max-age": "7D"})
    for number in range(5):
        api.publish("amq.default", "events", str(number))
    for message in native.stream("events").read("first", cursor="billing", limit=2):
        message.ack()


def test_a_stream_shows_its_offsets_and_each_cursors_lag(api, events):
    stream = api.get(EVENTS)
    assert (stream["type"], stream["messages"], stream["first_offset"], stream["next_offset"]) == ("stream", 5, 0, 5)
    assert [(each["name"], each["offset"], each["lag"]) for each in stream["cursors"]] == [("billing", 2, 3)]
    assert api.get(f"{EVENTS}/cursors") == stream["cursors"]
    assert api.get("vhosts/~")["messages_in_streams"] == 5
    samples = scrape(api)
    assert values(samples, "stream_cursor_lag_messages", vhost=api.vhost, cursor="billing") == [3]
    assert values(samples, "ready_messages", vhost=api.vhost) == [0]
    assert [api.request("DELETE", f"{EVENTS}/cursors/billing").status for _ in range(2)] == [204, 404]


def test_a_replay_fills_a_channel_and_doubles_nothing(api, events):
    assert [api.post(f"{EVENTS}/replay", to="copy", start=3)["replayed"] for _ in range(2)] == [2, 0]
    assert [each["payload"] for each in api.get("queues/~/copy/messages")] == ["3", "4"]
    assert api.post(f"{EVENTS}/replay", to="all", start="2001-01-01T00:00:00Z")["replayed"] == 5
    assert [api.request("POST", f"{EVENTS}/replay", body).status for body in ({}, {"to": "x", "start": "then"})] == [
        400
    ] * 2


def test_retention_changes_in_place(api, events):
    api.put(f"{EVENTS}/options", retain_bytes=10_000)
    assert (
        api.get(EVENTS)["effective_options"].items() >= {"stream": True, "retain": None, "retain_bytes": 10_000}.items()
    )


def test_a_purge_that_rabbitmq_would_refuse_keeps_the_history(api, events):
    assert api.request("DELETE", f"{EVENTS}/contents").status == 400
    assert api.get(EVENTS)["messages"] == 5
    api.delete(f"{EVENTS}/contents?stream=true")
    assert api.get(f"{EVENTS}?columns=messages,next_offset") == {"messages": 0, "next_offset": 5}
