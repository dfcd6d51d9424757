"""The console over TLS, behind a reverse proxy, and on several brokers through a failover."""

import contextlib
import http.client
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
from playwright.sync_api import expect

from redmq_client import Client
from tests.protocols.http.api import Api
from tests.protocols.http.console.steps import (
    answer,
    dialog,
    enter_login,
    figure,
    press,
    region,
    row,
    sign_in,
    submit,
    visit,
)
from tests.support.redis import Cluster, SentinelGroup
from tests.support.server import Server
from tests.support.wait import wait_until

pytestmark = pytest.mark.slow

COUNTED = """
from redmq_server import Channel, router

@router.route
class counted:
    def route(self, address, message):
        if message.body == "fail":
            raise OSError(f"no way to {address}")
        return {address: [Channel(f"jobs.{message.body}")]}
"""


class ReverseProxy(BaseHTTPRequestHandler):
    """Serves a broker under /mq/. As nginx does by default, it replaces `Host`, and answers 502 for a lost broker."""

    def forward(self):
        if not self.path.startswith("/mq/"):
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name != "Host"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as upstream:
            try:
                upstream.request(self.command, self.path[3:], body, headers | {"X-Forwarded-For": "203.0.113.7"})
                response = upstream.getresponse()
                content = response.read()
            except (OSError, http.client.HTTPException):
                self.send_error(502)
                return
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = forward

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def reverse_proxy(target):
    with ThreadingHTTPServer(("127.0.0.1", 0), ReverseProxy) as proxy:
        proxy.target = target
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}/mq"
        finally:
            proxy.shutdown()


def make_a_channel_and_send(page):
    press(page, "New channel")
    submit(page, "Create", Name="eu/jobs")
    page.get_by_role("link", name="eu/jobs").click()
    press(page, "Send a message")
    submit(page, "Send", Body="hello")
    expect(page.locator(".message summary")).to_contain_text("hello")


def legend(page, label):
    return region(page, "Messages a second").locator(".legend span", has_text=label).locator("b")


def test_it_works_over_tls(open_tab, start_server, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "both.pem")
    server = start_server("--tls-cert", pem)
    # The browser has no way to be told of the test's authority. tests/service/test_tls.py checks the chain.
    page = open_tab(ignore_https_errors=True)
    sign_in(page, Api(server), "channels", base=f"https://127.0.0.1:{server.http_port}")
    make_a_channel_and_send(page)


def test_it_works_under_a_proxys_path_and_shows_an_outage_as_a_gap(page, start_server):
    api = Api(start_server())
    anna = api.new_user("anna", tags="administrator", configure=".*", write=".*", read=".*")
    with reverse_proxy(api.server.http_port) as base:
        sign_in(page, api, "channels", base=base)
        expect(page.get_by_role("alert")).to_contain_text("guest may log in only from this machine")
        enter_login(page, anna.user, anna.password)
        make_a_channel_and_send(page)

        press(page, "Send a message")
        api.server.stop()
        answer(page, "Send")
        expect(dialog(page)).to_contain_text("A proxy answered 502. It is not known whether this was done.")
        submit(page, "Cancel")
        visit(page, api, "overview", base=base, range="2m")
        expect(page.get_by_role("alert")).to_contain_text("The broker is unreachable: a proxy answered 502.")
        api.server.start()
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.get_by_role("main")).not_to_contain_text("unreachable")
        page.reload()
        expect(region(page, "Backlog").locator(".gap")).to_have_count(1)
        expect(figure(page, "Ready")).to_have_text("1")
        expect(legend(page, "Sent")).to_have_text("0")


@pytest.mark.parametrize("kind", [SentinelGroup, Cluster])
def test_figures_cover_every_broker_and_outlast_a_failover(page, kind, tmp_path):
    def send_through_each(count):
        for client in clients:
            for number in range(count):
                client.send(str(number % 5), "counted@any")

    def expect_figures(sent):
        visit(page, api, "handlers", search="counted")
        expect(row(page, "counted").get_by_role("cell").nth(2)).to_have_text(str(sent + 2))
        expect(row(page, "counted").get_by_role("cell").nth(5)).to_have_text("2")
        expect(row(page, "counted")).to_contain_text("no way to counted@second")
        visit(page, api, "overview", range="2m")
        expect(figure(page, "Ready")).to_have_text(str(sent))
        expect(figure(page, "Connections")).to_have_text("2")
        expect(region(page, "Brokers").locator("tbody tr")).to_have_count(2)

    def charted_sends():
        details = api.get("overview?msg_rates_age=300&msg_rates_incr=5")["message_stats"]["publish_details"]
        return [each["sample"] for each in details.get("samples", ())]

    (plugin := tmp_path / "counted.py").write_text(COUNTED)
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(kind(tmp_path / "redis"))
        brokers = [stack.enter_context(Server(tmp_path / name, redis=redis, plugins=[plugin])) for name in "ab"]
        clients = [stack.enter_context(Client(broker.url)) for broker in brokers]
        api = Api(brokers[0])
        sign_in(page, api)
        for broker, key in zip(brokers, ("first", "second"), strict=True):
            Api(broker).request(
                "POST",
                "exchanges/~/counted/publish",
                {"routing_key": key, "payload": "fail", "properties": {"content_type": "text/plain"}},
            )
        send_through_each(20)
        expect_figures(40)

        redis.failover(*([redis.primaries()[0]] if kind is Cluster else []))
        send_through_each(30)
        expect_figures(100)
        expect(legend(page, "Sent")).to_have_text(re.compile(r"[1-9]"))
        expect(legend(page, "Sent")).to_have_text("0")
        wait_until(lambda: charted_sends()[0] == 102)
        newest_first = charted_sends()
        assert newest_first == sorted(newest_first, reverse=True)
