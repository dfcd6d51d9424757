"""Brokers and their ports, as RabbitMQ's monitors ask for them."""

import contextlib
import http.client
import json
import ssl
from datetime import UTC, datetime, timedelta

import pika
import pytest
import trustme

from redmq_client import Client
from tests.protocols.http.api import basic, escape


def test_a_broker_answers_to_the_name_that_a_monitor_would_guess(api, name):
    user = api.new_user(name, "monitoring")
    own = user.get("overview")["node"]
    for alias in ("rabbit@localhost", "rabbit@mq", f"rabbit@{own.partition('@')[2]}"):
        assert user.request("GET", f"nodes/{alias}", Host="mq.example.com").json["name"] == own
    assert user.request("GET", "nodes/rabbit@elsewhere").status == 404


def test_a_certificate_that_is_about_to_expire_fails_its_check(start_server, tmp_path):
    authority = trustme.CA()
    identity = authority.issue_cert("127.0.0.1", not_after=datetime.now(UTC) + timedelta(days=10))
    identity.private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    server = start_server("--tls-cert", tmp_path / "both.pem")
    authority.configure_trust(context := ssl.create_default_context())

    def check(path):
        connection = http.client.HTTPSConnection("127.0.0.1", server.http_port, context=context)
        connection.request("GET", f"/api/health/checks/{path}", headers={"Authorization": basic()})
        with contextlib.closing(connection), connection.getresponse() as response:
            return response.status, json.load(response)

    assert [check(f"protocol-listener/{name}")[0] for name in ("amqps", "https", "amqp")] == [200, 200, 503]
    assert check("certificate-expiration/1/weeks") == (200, {"status": "ok"})
    status, answer = check("certificate-expiration/2/weeks")
    assert (status, {each["protocol"] for each in answer["expired"]}) == (503, {"amqp/ssl", "https", "redmq/ssl"})


def test_a_named_client_that_polls_shows_what_it_holds(api):
    api.publish("channel", "jobs")
    with Client(api.url, name="billing worker") as client, client.channel("jobs") as channel:
        assert channel.receive(30)
        [connection] = api.get("vhosts/~/connections?name=billing")
        for path in (f"connections/{escape(connection['name'])}", "queues/~/jobs"):
            [reader] = api.get(path)["reader_details"]
            assert (reader["messages_unacknowledged"], reader["channel_details"]["user_provided_name"]) == (
                1,
                "billing worker",
            )
        assert api.get("queues/~/jobs")["oldest_in_flight_age"] is not None


def test_a_users_connections_are_found_by_name_and_closed_together(api, name):
    user = api.new_user(name, read=".*")
    parameters = pika.URLParameters(user.amqp_url)
    parameters.client_properties = {"connection_name": "billing worker"}
    connections = [pika.BlockingConnection(parameters) for _ in range(2)]
    assert len(api.get("vhosts/~/connections?name=billing")) == len(api.get(f"connections/username/{name}")) == 2
    api.delete(f"connections/username/{name}")
    for connection in connections:
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
            connection.sleep(30)
