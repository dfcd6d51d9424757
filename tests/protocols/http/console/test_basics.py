"""The console's common paths."""

import re

import pika
import pytest
from playwright.sync_api import expect

from tests.protocols.http.api import Api, escape
from tests.protocols.http.console.steps import figure, press, sign_in, submit, visit
from tests.support.wait import wait_until

MARKUP = "<img src=x onerror=\"document.title='owned'\"><b>&amp;"


def test_it_needs_a_login_which_lasts_until_signing_out(page, api):
    sign_in(page, Api(api.server, api.vhost, "guest", "wrong"))
    expect(page.get_by_role("alert")).to_contain_text("wrong user name or password")
    sign_in(page, api)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.reload()
    page.get_by_label("Sign out").click()
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_overview_is_live_and_obeys_permissions(page, api, name):
    api.publish("channel", "secret")
    sign_in(page, api.new_user(name, read="^mine$"))
    expect(figure(page, "Ready")).to_have_text("0")
    api.publish("channel", "mine")
    expect(figure(page, "Ready")).to_have_text("1")
    expect(page.get_by_role("region", name="Backlog").locator(".amber .line").last).to_have_attribute(
        "d", re.compile("L")
    )
    expect(page.get_by_role("link", name="Users", exact=True)).to_have_count(0)
    expect(page.get_by_role("main")).not_to_contain_text("secret")
    page.get_by_role("link", name="mine").click()
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("no configure permission")
    api.delete(f"users/{name}")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_topology_is_built_used_and_taken_down(page, api):
    sign_in(page, api, "exchanges")
    press(page, "New exchange")
    submit(page, "Create", Name="logs")
    page.get_by_role("link", name="Channels", exact=True).click()
    press(page, "New channel")
    submit(page, "Create", Name="errors", Attempts="3")
    page.get_by_role("link", name="errors", exact=True).click()
    press(page, "Add a binding")
    submit(page, "Bind", From_exchange="logs", Key="*.error")
    press(page, "Send a message")
    submit(page, "Send", Address="logs@db.error", Body="disk full", Headers='{"host": "db1"}')
    page.locator("summary", has_text="disk full").click()
    expect(page.get_by_text('host: "db1"')).to_be_visible()
    press(page, "Edit options")
    submit(page, "Save", Attempts="", Most_messages="10")
    assert api.get("queues/~/errors?columns=options,messages") == {"options": {"max_length": 10}, "messages": 1}

    press(page, "Purge")
    submit(page, "Cancel")
    assert api.get("queues/~/errors")["messages"] == 1
    press(page, "Purge")
    submit(page, "Purge")
    expect(figure(page, "Ready")).to_have_text("0")
    press(page, "Unbind errors from logs@*.error")
    submit(page, "Unbind")
    assert api.get("bindings/~?implicit=false") == []
    press(page, "Delete")
    submit(page, "Delete")
    visit(page, api, "exchange", name="logs")
    press(page, "Delete")
    submit(page, "Delete")
    assert api.get("queues/~") == []
    assert "logs" not in api.names("exchanges/~")


@pytest.mark.slow
def test_users_and_policies_are_managed(page, api, name):
    sign_in(page, api, "users", search=name)
    press(page, "New user")
    submit(page, "Create", Name=name, Password="pässword")
    press(page, f"Grant {name}")
    submit(page, "Save", Configure="", Read="^jobs$")
    assert Api(api.server, "/", name, "pässword").names("vhosts") == [api.vhost]
    page.get_by_role("link", name="Policies", exact=True).click()
    press(page, "New policy")
    submit(page, "Save", Name="short", Pattern="^jobs$", Settings='{"message-ttl": 5000}')
    expect(page.get_by_role("row", name="short")).to_contain_text("message-ttl: 5000")


def test_a_dead_letter_shows_its_error_and_is_replayed(page, api, native, name):
    with native.channel("jobs") as channel:
        channel.send({"order": 7}, "jobs")
        channel.receive(30).reject("the card was declined")
    sign_in(page, api.new_user(name, write=".*", read=".*"))
    expect(figure(page, "Ready")).to_have_text("0")
    figure(page, "Dead letters").get_by_role("link").click()
    page.get_by_role("row", name="jobs").first.get_by_role("link", name="1", exact=True).click()
    page.locator(".message summary").click()
    expect(page.get_by_text("the card was declined")).to_be_visible()
    press(page, "Replay")
    expect(page.get_by_text("Replayed 1 message.")).to_be_visible()
    assert api.get("queues/~/jobs?columns=messages,messages_dead") == {"messages": 1, "messages_dead": 0}


FAILS_ONCE = """
from redmq_server import Channel, router

calls = []

@router.route
class flaky:
    def route(self, address, message):
        calls.append(address)
        if len(calls) == 1:
            raise OSError("the directory is down")
        return {address: [Channel("jobs")]}
"""


@pytest.mark.slow
def test_a_failed_send_shows_its_error_and_is_routed_again(page, start_server, tmp_path):
    (plugin := tmp_path / "flaky.py").write_text(FAILS_ONCE)
    api = Api(start_server("--plugins", plugin))
    with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
        connection.channel().basic_publish("flaky", "any", "hello")
    wait_until(lambda: "redmq.failed" in api.names("queues/~"))
    sign_in(page, api, "channels")
    page.get_by_role("region", name="What is wrong now").get_by_role("link", name="redmq.failed").last.click()
    page.locator(".message summary").click()
    expect(page.get_by_text("Could not be sent, ")).to_be_visible()
    press(page, "Replay")
    expect(page.get_by_text("Replayed 1 message.")).to_be_visible()
    assert [each["payload"] for each in api.get("queues/~/jobs/messages")] == ["hello"]


@pytest.mark.slow
def test_dead_letters_that_wait_in_no_one_channel_are_counted_as_they_leave(page, api):
    api.load(
        queues=[
            {"name": "forwards", "arguments": {"x-max-length": 0, "x-dead-letter-exchange": "amq.fanout"}},
            {"name": "drops", "arguments": {"x-max-length": 0}},
            {"name": "failed"},
        ],
        bindings=[{"source": "amq.fanout", "destination": "failed"}],
    )
    for name in "forwards", "forwards", "drops":
        api.publish("amq.default", name)
    sign_in(page, api, "channels")
    expect(page.get_by_role("row", name="forwards")).to_contain_text("2 sent on")
    expect(page.get_by_role("row", name="drops")).to_contain_text("1 dropped")


def test_typing_an_address_lights_its_path_even_through_a_loop(page, api):
    links = [
        ("topic", "*.orange", "fanout"),
        ("fanout", "", "topic"),
        ("fanout", "", "pets"),
        ("topic", "lazy.#", "sofa"),
    ]
    kind = {"fanout": "exchange", "topic": "exchange"}
    api.load(
        queues=[{"name": "pets"}, {"name": "sofa"}],
        bindings=[
            {"source": source, "routing_key": key, "destination": to, "destination_type": kind.get(to, "queue")}
            for source, key, to in links
        ],
    )
    sign_in(page, api, "map")
    expect(page.locator(".map .edge")).to_have_count(4)
    page.get_by_label("Address").fill("topic@fox.orange")
    expect(page.locator(".node.lit .name")).to_have_text(["topic", "fanout", "pets"])
    page.get_by_label("Address").fill("topic@fox.Orange")
    expect(page.get_by_text("Unroutable.")).to_be_visible()
    expect(page.get_by_role("region", name="Step by step")).to_contain_text(
        "word 2 is Orange, the binding wants orange"
    )
    page.get_by_label("Address").fill("brand-new")
    expect(page.get_by_label("channel brand-new")).to_contain_text("would be created")
    assert api.names("queues/~") == ["pets", "sofa"]


def test_names_headers_bodies_and_errors_stay_text(page, api, native):
    native.declare_exchange(MARKUP, "topic")
    with native.channel(MARKUP) as channel:
        channel.bind((MARKUP, MARKUP), {MARKUP: MARKUP})
        channel.send(MARKUP, (MARKUP, MARKUP), headers={MARKUP: MARKUP})
        channel.receive(30).reject(MARKUP)
    wait_until(lambda: api.get(f"queues/~/{escape(MARKUP)}")["messages_dead"])
    sign_in(page, api, "channels")
    pages = [(name, {}) for name in ("channels", "exchanges", "bindings")]
    pages += [("map", {"address": f"{MARKUP}@{MARKUP}"}), ("exchange", {"name": MARKUP})]
    for name, query in [*pages, ("channel", {"name": f"{MARKUP}.dead"})]:
        expect(page.get_by_role("navigation")).to_be_visible()
        visit(page, api, name, **query)
        expect(page.locator("main :is(td, pre, .hops)", has_text=MARKUP).first).to_be_attached()
        expect(page.locator("main img")).to_have_count(0)
    assert "script-src 'self';" in api.request("GET", "/").headers["Content-Security-Policy"]


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_many_channels_are_paged_searched_and_opened_by_keyboard(page, api, count):
    api.load(queues=[{"name": f"q{number:05}"} for number in range(count)])
    api.publish("channel", "q00777")
    sign_in(page, api, "channels")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    page.get_by_label("Next page").press("Enter")
    expect(page.get_by_text(f"51–100 of {count:,}")).to_be_visible()
    expect(page.get_by_label("Next page")).to_be_focused()
    page.get_by_role("button", name="Ready").press("Enter")
    expect(rows.first).to_contain_text("q00777")
    page.keyboard.press("/")
    page.keyboard.type("00123")
    expect(rows).to_have_count(1)
    for _ in range(8):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="q00123")).to_be_visible()
    page.get_by_role("button", name="Delete").press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Delete")).to_be_focused()


def test_it_follows_the_systems_theme_until_told_otherwise(page, api):
    light, dark = "rgb(246, 247, 249)", "rgb(14, 16, 20)"
    sign_in(page, api, "handlers")
    expect(page.get_by_role("row", name="topic")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


@pytest.mark.slow
def test_it_says_when_the_broker_is_unreachable_and_recovers(page, start_server):
    server = start_server()
    sign_in(page, Api(server), "connections")
    expect(page.get_by_text("No client is connected.")).to_be_visible()
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("The broker is unreachable.")
    server.start()
    expect(page.get_by_role("alert")).to_have_count(0)
