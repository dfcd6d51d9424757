"""A page follows the broker, keeps its state in its URL, and never shows what the user may no longer see."""

import pytest
from playwright.sync_api import expect

from tests.protocols.http.api import Api
from tests.protocols.http.console.steps import (
    SECTIONS,
    enter_login,
    figure,
    press,
    region,
    sign_in,
    slow_down,
    submit,
    visit,
)

pytestmark = pytest.mark.slow


def test_the_messages_follow_though_the_depth_stays(page, api):
    api.put("queues/~/jobs", durable=True, arguments={"x-max-length": 1})
    api.publish("amq.default", "jobs", "first")
    sign_in(page, api, "channel", name="jobs")
    expect(page.locator(".message summary")).to_contain_text("first")
    api.publish("amq.default", "jobs", "second")
    expect(page.locator(".message summary")).to_contain_text("second")


def test_reload_and_back_keep_a_lists_order_and_page_and_the_maps_message(page, api):
    api.load(
        queues=[{"name": f"q{number:02}"} for number in range(60)],
        bindings=[{"source": "amq.headers", "destination": "q00", "arguments": {"kind": "pdf"}}],
    )
    sign_in(page, api, "channels")
    press(page, "Channel")
    expect(page.locator("tbody tr").first).to_contain_text("q59")
    press(page, "Next page")
    page.get_by_role("link", name="q09").click()
    page.go_back()
    page.reload()
    expect(page.locator("tbody tr").first).to_contain_text("q09")
    visit(page, api, "map", address="amq.headers@")
    page.get_by_label("Headers", exact=True).fill('{"kind": "pdf"}')
    page.get_by_label("Body").fill("hello")
    page.reload()
    expect(page.get_by_text("Reaches 1 destination")).to_be_visible()
    expect(page.get_by_label("Body")).to_have_value("hello")


def test_a_page_gives_way_when_its_channel_or_the_right_to_it_goes(page, api, name):
    api.publish("channel", "jobs", "secret")
    user = api.new_user(name, read=".*")
    sign_in(page, Api(api.server, "/", name, user.password), "users")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    expect(page.get_by_label("Virtual host")).to_have_value(api.vhost)
    page.get_by_role("link", name="jobs").click()
    expect(region(page, "Messages")).to_contain_text("secret")
    api.put(f"permissions/~/{name}", configure="", write=".*", read="")
    expect(region(page, "Messages")).to_contain_text("no read permission")
    expect(page.get_by_role("button", name="Purge")).to_be_visible()
    api.delete("queues/~/jobs")
    expect(page.get_by_role("alert")).to_contain_text("No channel 'jobs'")
    expect(page.get_by_role("button", name="Purge")).to_have_count(0)
    page.get_by_role("link", name="All channels").click()
    api.delete(f"permissions/~/{name}")
    expect(page.get_by_text("You have no permissions in any virtual host.")).to_be_visible()


def test_a_corrected_password_and_a_changed_one_both_work_on_a_slow_link(page, api, name):
    user = api.new_user(name, read=".*")
    visit(page, api, "overview")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    slow_down(page, 0.2)
    with page.expect_response(lambda response: response.status == 401):
        enter_login(page, name, "wrong")
        enter_login(page, name, user.password)
    page.get_by_label("Change your password").click()
    submit(page, "Change", New_password="a better one", New_password_again="a better one")
    api.publish("channel", "jobs")
    expect(figure(page, "Ready")).to_have_text("1")
    assert Api(api.server, api.vhost, name, "a better one").get("whoami")["name"] == name


def test_every_page_fits_a_phone(open_tab, api, native):
    with native.channel("a-channel-with-a-rather-long-name.for-the-eu-region") as channel:
        channel.bind("topic@order.*.paid", {"format": "pdf"})
        channel.send("hello " * 50, channel.name)
    page = open_tab(viewport={"width": 375, "height": 700})
    sign_in(page, api)
    press_menu = page.get_by_role("button", name="Menu").click
    press_menu()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(len(SECTIONS))
    past_the_edge = """() => [...document.querySelectorAll("main :is(button, a, input, td, .card)")]
        .filter((each) => !each.closest(".canvas") && each.getBoundingClientRect().right > innerWidth)
        .map((each) => each.outerHTML.slice(0, 200))"""
    for section, query in [*((each, {}) for each in SECTIONS[1:]), ("channel", {"name": channel.name})]:
        title = page.title()
        visit(page, api, section, **query)
        expect(page).not_to_have_title(title)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert page.evaluate(past_the_edge) == [], section
    expect(region(page, "Options")).to_be_visible()
