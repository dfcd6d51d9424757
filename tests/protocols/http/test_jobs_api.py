"""Groups, delays, deadlines and pauses over HTTP."""

import time
from datetime import UTC, datetime, timedelta

import pika
import pytest

from tests.protocols.http.test_monitoring import scrape, values
from tests.support.wait import wait_until

JOBS = "queues/~/jobs"


def send(api, payload, **fields):
    return api.request("POST", "exchanges/~/channel/publish", {"routing_key": "jobs", "payload": payload, **fields})


def take(api, count=10):
    return [each["payload"] for each in api.post(f"{JOBS}/get", ackmode="ack_requeue_false", count=count)]


def test_a_group_gives_one_message_at_a_time_and_is_listed_as_held_up(api):
    for payload, group in ("a1", "a"), ("a2", "a"), ("b1", "b"):
        send(api, payload, group=group)
    queue = api.get(JOBS)
    assert (queue["messages_ready"], queue["groups"], queue["messages_behind_group"]) == (3, 2, 1)
    assert [(each["group"], each["blocked"]) for each in api.get(f"{JOBS}/groups")] == [("a", 1)]
    assert {each["payload"]: each["group"] for each in api.get(f"{JOBS}/messages")} == {"a1": "a", "a2": "a", "b1": "b"}
    assert (take(api), take(api)) == (["a1", "b1"], ["a2"])


def test_delayed_messages_show_their_time_and_can_be_cancelled_or_released(api):
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    send(api, "by date", at=due.isoformat())
    send(api, "by number", at=due.timestamp() + 1)
    send(api, "by delay", delay=7200)
    first, second, third = api.get(f"{JOBS}/messages?state=delayed")
    assert (first["payload"], first["due_at"], second["due_at"]) == (
        "by date",
        1000 * due.timestamp(),
        1000 * due.timestamp() + 1000,
    )
    assert [api.post(f"{JOBS}/messages/{first['id']}/cancel")["cancelled"] for _ in range(2)] == [True, False]
    assert api.post(f"{JOBS}/messages/{third['id']}/release") == {"released": True}
    wait_until(lambda: api.get(JOBS)["messages_ready"] == 1)
    assert (take(api), api.get(JOBS)["messages_delayed"]) == (["by delay"], 1)


@pytest.mark.parametrize(
    "fields",
    [{"group": ""}, {"group": "x" * 256}, {"at": "2030-01-01T00:00:00"}, {"at": "soon"}, {"delay": -1}, {"at": 1e300}],
)
def test_a_bad_group_or_time_is_named_and_stores_nothing(api, fields):
    answer = send(api, "bad", **fields)
    assert (answer.status, next(iter(fields)) in answer.reason) == (400, True)
    assert api.get("queues/~") == []


def test_a_publish_that_is_repeated_with_its_dedupe_key_is_stored_once(api):
    answers = [send(api, "once", dedupe="key").json for _ in range(2)]
    assert (answers, take(api)) == ([{"routed": True}, {"routed": True, "duplicate": True}], ["once"])


def test_a_pause_stops_deliveries_and_not_sends(api):
    send(api, "first")
    api.post(f"{JOBS}/pause")
    send(api, "second")
    assert (api.get(JOBS)["paused"], take(api)) == (True, [])
    api.post(f"{JOBS}/resume")
    assert (api.get(JOBS)["paused"], take(api)) == (False, ["first", "second"])


def test_a_held_message_shows_its_reader_age_and_deadline(api):
    api.put(JOBS, durable=True)
    api.put(f"{JOBS}/options", ack_timeout=60, rate=500)
    assert api.get(JOBS)["effective_options"].items() >= {"ack_timeout": 60, "rate": 500}.items()
    assert api.request("PUT", f"{JOBS}/options", {"rate": 0}).status == 400
    with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
        connection.channel().basic_consume("jobs", lambda *delivery: None, consumer_tag="hung")
        send(api, "stuck")
        wait_until(lambda: api.get(JOBS)["messages_unacknowledged"])
        time.sleep(0.3)
        [held] = api.get(f"{JOBS}/messages?state=in_flight")
        assert (held["payload"], held["reader"]["label"], held["reader"]["user"]) == ("stuck", "hung", "guest")
        assert 0.2 < held["age"] < 60 > held["deadline"]
        assert api.get(JOBS)["oldest_in_flight_age"] >= held["age"]
        assert values(scrape(api), "oldest_in_flight_seconds", vhost=api.vhost)[0] >= held["age"]


def test_a_schedule_is_made_ticks_is_listed_and_is_deleted(api):
    path, schedule = "schedules/~/often", {"address": "jobs", "body": {"kind": "tick"}, "every": 0.2}
    assert [api.request("PUT", path, schedule).status for _ in range(2)] == [201, 200]
    wait_until(lambda: api.get(path)["ticks"])
    [tick] = wait_until(lambda: api.request("GET", f"{JOBS}/messages?count=1").json)
    assert (tick["payload"], tick["headers"]["x-schedule"]) == ('{"kind":"tick"}', "often")
    assert [(each["address"], each["user"]) for each in api.get("schedules/~")] == [("channel@jobs", "guest")]
    assert [api.request("DELETE", path).status for _ in range(2)] == [204, 404]


def test_a_patch_of_a_schedule_changes_only_what_it_names(api, name):
    path, owner = "schedules/~/report", api.new_user(name, write="^reports$", configure="^reports$")
    owner.put(path, address="reports", body={"n": 1}, headers={"a": 1}, every=7200)
    before = api.get(path)
    assert api.request("PATCH", path, {"body": "go"}, If_Match=before["etag"]).status == 200
    assert api.request("PATCH", path, {"body": "stale"}, If_Match=before["etag"]).status == 412
    assert api.get(path) | {"etag": ""} == before | {"payload": "go", "kind": "text", "etag": ""}
    api.request("PATCH", path, {"cron": "0 3 * * *", "headers": None})
    assert api.get(f"{path}?columns=cron,every,headers") == {"cron": "0 3 * * *", "every": None, "headers": {}}
    # Even an administrator cannot point it where its user may not write.
    assert api.request("PATCH", path, {"address": "jobs"}).status == 401
    assert api.request("PATCH", "schedules/~/missing", {"body": ""}).status == 404
    watcher = api.new_user(f"{name}-watcher", tags="monitoring", write=".*")
    assert {"payload", "headers"}.isdisjoint(watcher.get(path))
    assert watcher.request("PATCH", path, {"body": ""}).status == 401


@pytest.mark.parametrize(
    ("timing", "cause"),
    [({"cron": "61 * * * *"}, "cron"), ({"cron": "0 3 * * *", "timezone": "Mars"}, "Mars"), ({}, "every")],
)
def test_a_bad_schedule_is_named_and_changes_nothing(api, timing, cause):
    answer = api.request("PUT", "schedules/~/nightly", {"address": "jobs", "body": "go", **timing})
    assert (answer.status, cause in answer.reason, api.get("schedules/~")) == (400, True, [])
