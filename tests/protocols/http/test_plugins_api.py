"""Reloads, exchange arguments, changed copies and rejections over HTTP."""

import pytest

from tests.protocols.http.api import Api
from tests.protocols.http.test_monitoring import scrape, values
from tests.support.server import Server

PLUGIN = """
from redmq_server import Channel, Reject, router

@router.route
class orders:
    def route(self, address, message):
        if message.body == "bad":
            raise Reject("an order needs a total")
        return {address: [Channel("billing"), Channel("analytics").with_message(message.replace(body="redacted"))]}
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    (plugin := folder / "orders.py").write_text(PLUGIN)
    with Server(folder / "server", plugins=[plugin]) as server:
        yield Api(server), plugin


def order(payload):
    return {"routing_key": "k", "payload": payload, "properties": {"content_type": "text/plain"}}


def handler(api):
    return api.get("handlers?name=orders")[0]


def test_explain_and_publish_agree_on_copies_and_rejections(served):
    api, _ = served
    explained = api.post("exchanges/~/orders/explain", **order("card 1234"))
    copies = {each["name"]: each["message"] and each["message"]["body"] for each in explained["destinations"]}
    assert copies == {"billing": None, "analytics": "redacted"}
    api.post("exchanges/~/orders/publish", **order("card 1234"))
    assert api.get("queues/~/analytics/messages")[0]["payload"] == "redacted"

    explained = api.post("exchanges/~/orders/explain", **order("bad"))
    refused = api.request("POST", "exchanges/~/orders/publish", order("bad"))
    assert (refused.status, refused.reason, explained["code"]) == (400, explained["error"], "REJECTED")
    assert (handler(api)["rejected"], handler(api)["errors"]) == (1, 0)
    assert values(scrape(api), "handler_rejected_total", handler="orders") == [1]


def test_a_reload_reports_what_changed_or_why_it_could_not(served, name):
    api, plugin = served
    before = handler(api)
    assert api.new_user(name, "monitoring").request("POST", "reload").status == 401
    plugin.write_text(f"{PLUGIN}\nnot python")
    failed = api.request("POST", "reload")
    assert (failed.status, "orders.py" in failed.reason, handler(api)["versions"]) == (400, True, before["versions"])
    plugin.write_text(f"{PLUGIN}\n# Edited.")
    assert [report["changed"] for report in api.post("reload")["brokers"]] == [["orders"]]
    assert (handler(api)["version"] != before["version"], handler(api)["differs"]) == (True, False)


def test_an_exchanges_arguments_change_in_place(api):
    api.put("exchanges/~/split", type="topic", durable=True, arguments={"percent": 5, "alternate-exchange": "rest"})
    read = api.get("exchanges/~/split")["etag"]
    edits = [api.request("PATCH", "exchanges/~/split", {"arguments": {"percent": n}}, If_Match=read) for n in (50, 9)]
    assert [each.status for each in edits] == [204, 412]
    assert api.get("exchanges/~/split")["arguments"] == {"percent": 50, "alternate-exchange": "rest"}
    assert api.request("PATCH", "exchanges/~/missing", {}).status == 404


def test_a_native_exchange_keeps_its_arguments_and_its_alternate_can_be_edited(api):
    path = "exchanges/~/split"
    api.put(path, type="topic", arguments={"percent": 5, "alternate-exchange": "rest"}, redmq={"native": True})
    assert api.get(path)["arguments"] == {"percent": 5, "alternate-exchange": "rest"}
    for alternate in ("amq.fanout", None):
        assert api.request("PATCH", path, {"alternate": alternate}).status == 204
        assert api.get(path)["alternate"] == alternate
    assert api.get(path)["arguments"] == {"percent": 5}
