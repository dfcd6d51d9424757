"""What an operator does in the console."""

from urllib.parse import urlencode

from playwright.sync_api import expect

SECTIONS = [
    *("overview", "map", "channels", "exchanges", "bindings", "schedules", "policies"),
    *("connections", "handlers", "brokers", "users", "vhosts", "definitions"),
]


def visit(page, api, name, /, base=None, **query):
    page.goto(f"{base or api.server.http_url}/#/{name}?{urlencode({'vhost': api.vhost} | query)}")


def enter_login(page, user, password):
    page.get_by_label("User", exact=True).fill(user)
    page.get_by_label("Password", exact=True).fill(password)
    page.keyboard.press("Enter")


def sign_in(page, api, name="overview", /, **query):
    visit(page, api, name, **query)
    enter_login(page, api.user, api.password)


def press(page, name):
    page.get_by_role("main").get_by_role("button", name=name, exact=True).click()


def dialog(page):
    """The one on top."""
    return page.get_by_role("dialog").last


def fill(page, **fields):
    for label, value in fields.items():
        dialog(page).get_by_label(label.replace("_", " "), exact=True).fill(value)


def answer(page, verb, **fields):
    fill(page, **fields)
    dialog(page).get_by_role("button", name=verb, exact=True).click()


def submit(page, verb, **fields):
    """Answer, and see every dialog go. One that has closed has no role, but its labels still match until then."""
    answer(page, verb, **fields)
    expect(page.locator("dialog")).to_have_count(0)


def figure(page, label):
    return page.locator(".figures .card", has_text=label).locator("dd")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, name):
    return page.get_by_role("row", name=name)


def toast(page):
    return page.locator("#toasts .notice").last


def slow_down(page, seconds):
    """Give every request from now on this much latency."""
    conditions = {"offline": False, "latency": 1000 * seconds, "downloadThroughput": -1, "uploadThroughput": -1}
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", conditions)


def send_many(client, channel, count):
    with client.channel(channel) as opened:
        opened.send_many([("hello", channel)] * count)
