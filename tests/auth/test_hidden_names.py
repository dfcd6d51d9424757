"""A user sees only what they have rights to."""

import json

import pytest

from redmq_client import UnknownExchange, Unroutable


@pytest.fixture
def billing(owner, add_user):
    file = {
        "exchanges": [
            {"name": "payroll", "type": "fanout"},
            {"name": "billing.in", "type": "topic", "arguments": {"alternate-exchange": "payroll"}},
        ],
        "queues": [{"name": "billing.jobs"}, {"name": "payroll.jobs"}],
        "bindings": [
            {"source": "billing.in", "destination": "billing.jobs", "routing_key": "a.#"},
            {"source": "billing.in", "destination": "payroll.jobs", "routing_key": "#"},
            {"source": "billing.in", "destination": "payroll.jobs", "routing_key": "a.payroll"},
        ],
        "policies": [
            {"name": name, "pattern": f"^{name}", "definition": {"max-length": 9}} for name in ("billing", "payroll")
        ],
    }
    owner.import_definitions(json.dumps(file).encode())
    owner.send("x", "payroll.jobs")
    return add_user(**dict.fromkeys(("configure", "write", "read"), r"^billing\."))


def test_listings_and_explanations_have_no_other_names_or_totals(billing):
    for path in ("map/VHOST", "policies", "exchanges", "exchanges/VHOST/billing.in", "bindings", "queues"):
        text = json.dumps(billing.http("GET", path))
        assert "billing" in text and "payroll" not in text, path
    assert billing.http("GET", "overview")["message_stats"]["publish"] == 0
    with billing.client() as client:
        for shown in (client.exchanges(), client.bindings(), client.explain("billing.in@a.b")):
            assert "billing" in str(shown) and "payroll" not in str(shown)


def test_a_mistyped_exchange_suggests_no_hidden_name(owner, billing):
    owner.declare_exchange("billings", "topic")
    with billing.client() as client, pytest.raises(UnknownExchange) as error:
        client.send("x", "billing.s@key")
    assert "billings" not in str(error.value)


def test_an_unroutable_send_names_no_hidden_binding(owner, billing):
    owner.declare_exchange("billing.out", "topic")
    owner.bind("billing.out@a.payroll", channel="payroll.jobs")
    with billing.client() as client, pytest.raises(Unroutable) as error:
        client.send("x", "billing.out@a.b")
    assert "payroll" not in str(error.value)
