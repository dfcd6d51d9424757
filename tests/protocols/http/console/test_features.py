"""Streams, jobs, schedules and plugins in the console."""

import re

import pytest
from playwright.sync_api import expect

from redmq_client import Client
from tests.archive import backlog
from tests.protocols.http.api import Api
from tests.protocols.http.console.steps import (
    answer,
    dialog,
    figure,
    fill,
    press,
    region,
    row,
    send_many,
    sign_in,
    submit,
    toast,
    visit,
)
from tests.support.redis import RedisServer
from tests.support.wait import wait_until

pytestmark = pytest.mark.slow

ORDERS = """
from redmq_server import Channel, Reject, router

@router.route
class orders:
    def route(self, address, message):
        if address.endswith("broken"):
            raise OSError("the directory is down")
        if not isinstance(message.body, dict) or "total" not in message.body:
            raise Reject("an order needs a total")
        public = message.replace(body={"total": message.body["total"]})
        return {address: [Channel("billing"), Channel("analytics").with_message(public)]}
"""


def test_a_stream_shows_its_cursors_and_is_replayed(page, api, native):
    sign_in(page, api, "channels")
    press(page, "New stream")
    submit(page, "Create", Name="events", Keeps_messages_for="3600")
    with native.stream("events") as events:
        events.send_many([("hello", "events")] * 5)
        for message in events.read(start="first", cursor="billing", limit=2):
            message.ack()
    page.get_by_role("link", name="events").click()
    expect(row(page, "billing").get_by_role("cell")).to_have_text(["billing", "2", "3", "Delete"])
    expect(figure(page, "Offsets")).to_have_text("0–4")
    press(page, "Replay")
    submit(page, "Replay", To_address="audit", From="1")
    assert api.get("queues/~/audit")["messages"] == 4
    press(page, "Purge")
    expect(dialog(page)).to_contain_text("5 messages will be gone")
    submit(page, "Purge")
    assert api.get("queues/~/events")["messages"] == 0


def test_jobs_are_paused_released_and_cancelled(page, api, native):
    def open_message(text):
        page.locator(".message summary", has_text=text).click()

    properties = {"content_type": "text/csv", "correlation_id": "c-7", "message_id": "m-7", "expiration": "9000000"}
    channel = native.channel("jobs")
    api.post("exchanges/~/channel/publish", routing_key="jobs", payload="later", delay=3600, properties=properties)
    channel.send("never", "jobs", delay=7200)
    for body in "first", "second":
        channel.send(body, "jobs", group="customer-42")
    held = channel.receive(30)
    sign_in(page, api, "channel", name="jobs")
    expect(region(page, "Groups that are held up")).to_contain_text("customer-42in flight1")
    expect(page.locator(".message summary")).to_have_text([re.compile("second")])
    press(page, "Pause")
    expect(page.get_by_text("Deliveries are paused.")).to_be_visible()

    press(page, "In flight 1")
    open_message(held.body)
    press(page, "Release")
    submit(page, "Release")
    press(page, "Delayed 2")
    open_message("never")
    press(page, "Cancel")
    submit(page, "Cancel the message")
    open_message("later")
    expect(page.locator(".message[open]")).to_contain_text(re.compile("Due.*text/csv.*c-7.*m-7"))
    press(page, "Release now")
    expect(figure(page, "Ready")).to_have_text("3")
    expect(figure(page, "Delayed")).to_have_text("0")
    press(page, "Resume")
    wait_until(lambda: not api.get("queues/~/jobs")["paused"])


def test_a_stuck_message_is_at_the_top_and_links_to_its_channel(page, api, native, name):
    send_many(native, "jobs", 1)
    assert native.channel("jobs").receive(30)
    page.route("**/api/problems", lambda route: route.continue_(url=f"{route.request.url}?stuck_after=0"))
    sign_in(page, api.new_user(name, tags="monitoring", read=".*"))
    region(page, "What is wrong now").locator(f"a[href*='{name}'][href*=in_flight]").dispatch_event("click")
    expect(region(page, "Messages")).to_contain_text("held for")


def test_an_archived_backlog_and_an_alarm_are_shown(page, start_server, tmp_path):
    with RedisServer(tmp_path, f"maxmemory {backlog.MEMORY}") as redis:
        api = Api(start_server("--archive", tmp_path / "archive", redis=redis))
        with Client(api.url) as client:
            backlog.fill(client, "jobs", 3000)
        sign_in(page, api, "channels")
        expect(row(page, "jobs")).to_contain_text(re.compile(r"3,000[\d,]+ archived"))
        redis.command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        region(page, "What is wrong now").get_by_role("link", name="maxmemory-policy").click()
        expect(page.get_by_role("main")).to_contain_text("unsafe redis")
        redis.command("CONFIG", "SET", "maxmemory-policy", "noeviction")
        expect(region(page, "What is wrong now").get_by_role("link")).to_have_count(0)
        api.server.stop()


def test_a_schedule_shows_its_next_run(page, api):
    sign_in(page, api, "schedules")
    press(page, "New schedule")
    submit(page, "Create", Name="report", Address="reports", Or_every="7200")
    expect(row(page, "report")).to_contain_text("every 2 hin 2 h")
    press(page, "Delete report")
    submit(page, "Delete")
    assert api.get("schedules/~") == []


@pytest.mark.parametrize("body", [b"\xff\x00", "[1]\r\n", 1.0])
def test_an_edit_of_a_schedule_leaves_the_rest_of_it_as_it_was(page, api, native, body):
    native.schedule("report", body, "reports", every=7200, headers={"id": 1234567890123456789})
    [before] = api.get("definitions/~")["schedules"]
    sign_in(page, api, "schedules")
    press(page, "Edit report")
    submit(page, "Save", Or_every="3600")
    assert api.get("definitions/~")["schedules"] == [before | {"every": 3600}]
    press(page, "Edit report")
    fill(page, Body="7")
    api.request("PATCH", "schedules/~/report", {"address": "audit"})
    answer(page, "Save")
    expect(dialog(page)).to_contain_text("has been changed since it was read")
    submit(page, "Cancel")
    press(page, "Edit report")
    submit(page, "Save", Body="7")
    kind = "json" if body == 1.0 else "text"
    assert api.get("schedules/~/report?columns=payload,kind") == {"payload": "7", "kind": kind}


def test_the_maps_answer_is_the_sends_result(page, api, name):
    api.put("queues/~/open", durable=True)
    api.put("queues/~/full", durable=True, redmq={"native": True, "options": {"max_length": 0}})
    api.put("queues/~/locked", durable=True)
    sign_in(page, api.new_user(name, read=".*", write="^(open|full)$"), "map")
    for address, words in ("full", "full"), ("locked", "no write permission"):
        page.get_by_label("Address").fill(address)
        expect(page.locator(".verdict")).to_contain_text(re.compile(f"The send would fail: .*{words}", re.IGNORECASE))
        foretold = page.locator(".verdict").inner_text().removeprefix("The send would fail: ")
        press(page, "Send a message")
        answer(page, "Send")
        expect(dialog(page).get_by_role("alert")).to_contain_text(foretold, ignore_case=True)
        submit(page, "Cancel")


def test_the_map_shows_one_exchange_with_labels_that_differ(page, api):
    shared = {"x-match": "all", "department": "accounts-receivable", "region": "europe-west"}
    api.load(
        exchanges=[{"name": "docs", "type": "headers"}, {"name": "docs.old", "type": "direct"}],
        queues=[{"name": "jobs"}],
        bindings=[{"source": "docs.old", "destination": "jobs", "routing_key": str(key)} for key in range(120)]
        + [{"source": "docs", "destination": "jobs", "arguments": shared | {"kind": each}} for each in ("pdf", "zip")],
    )
    sign_in(page, api, "exchange", name="docs")
    page.get_by_role("link", name="Show on the map").click()
    expect(page.locator(".edge text")).to_have_text(['…, kind: "pdf"', '…, kind: "zip"'])


def test_names_on_the_map_stay_in_their_boxes(page, api):
    names = ["emails.transactional", "WAREHOUSE_WEST_MAIN", "W" * 200, "i" * 25, "billing"]
    api.load(
        queues=[{"name": name} for name in names],
        bindings=[{"source": "amq.fanout", "destination": name} for name in names],
    )
    sign_in(page, api, "map")
    for name in names:
        node = page.get_by_label(f"channel {name}", exact=True)
        expect(node).to_contain_text(name[-3:])
        box, text = (node.locator(part).first.bounding_box() for part in (":scope > rect", ".name"))
        assert text["x"] + text["width"] < box["x"] + box["width"], name
    for name in names[-2:]:
        expect(page.get_by_label(f"channel {name}", exact=True).locator(".name")).to_have_text(name)


def test_a_plugins_copies_rejections_errors_and_versions_are_shown(page, start_server, tmp_path):
    (plugin := tmp_path / "orders.py").write_text(ORDERS)
    api = Api(start_server("--plugins", plugin))
    api.put("exchanges/~/shop", type="orders", durable=True)
    sign_in(page, api, "map", address="orders@new", body="{}")
    expect(page.locator(".verdict")).to_contain_text(re.compile("would be rejected: .*an order needs a total"))
    expect(page.get_by_label("exchange orders")).to_contain_text("rejects the message")
    page.get_by_label("Body").fill('{"total": 1234567890123456789, "card": "4111"}')
    expect(page.get_by_label("channel analytics")).to_contain_text("gets a changed copy")
    expect(region(page, "Step by step")).to_contain_text('{"total":1234567890123456789}')
    press(page, "Send a message")
    submit(page, "Send")
    page.get_by_label("Address").fill("orders@broken")
    expect(page.get_by_label("exchange orders")).to_contain_text("its handler fails")
    [before] = api.get("handlers?name=orders")
    assert before["errors"] == 0

    api.request("POST", "exchanges/~/orders/publish", {"routing_key": "broken"})
    region(page, "What is wrong now").get_by_role("link", name="orders").click()
    expect(row(page, "orders")).to_contain_text(re.compile(f"{before['version']}.*the directory is down.* ago"))
    plugin.write_text("this is not Python")
    press(page, "Reload plugins")
    answer(page, "Reload")
    expect(region(page, "The last reload")).to_contain_text("kept the old code")
    plugin.write_text(ORDERS.replace("billing", "accounts"))
    submit(page, "Reload")
    expect(toast(page)).to_have_text("Reloaded on 1 broker.")
    expect(page.get_by_role("row", name="orders").last).not_to_contain_text(before["version"])

    api.server.stop()
    plugin.write_text(ORDERS.replace("class orders", "class invoices"))
    api.server.start()
    visit(page, api, "map")
    expect(page.get_by_label("exchange shop")).to_contain_text("handler not loaded")
