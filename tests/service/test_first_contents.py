"""What a container is given at start-up: definitions, and the variables of RabbitMQ's image."""

import json

import psutil
import pytest

from redmq_client import AccessDenied, Client
from tests.service.helpers import one_line
from tests.support.server import Server
from tests.support.wait import wait_until


@pytest.fixture
def definitions(tmp_path):
    def write(**sections):
        (tmp_path / "shop.json").write_text(json.dumps(sections))
        return tmp_path / "shop.json"

    return write


def names(listing):
    return [entry["name"] for entry in listing]


def test_rabbitmqs_variables_make_the_first_administrator_and_a_home_for_definitions(start_server, definitions):
    variables = {"RABBITMQ_DEFAULT_USER": "ann", "RABBITMQ_DEFAULT_PASS": "s3cret", "RABBITMQ_DEFAULT_VHOST": "shop"}
    server = start_server("--definitions", definitions(queues=[{"name": "billing"}]), env=variables)
    with Client(f"redmq://ann:s3cret@127.0.0.1:{server.port}/shop") as client:
        assert "billing" in names(client.channels())
        assert names(client.users()) == ["ann"]
    with pytest.raises(AccessDenied):
        Client(server.url)
    assert "s3cret" not in server.log


def test_half_of_rabbitmqs_login_is_refused(tmp_path):
    assert "RABBITMQ_DEFAULT_PASS" in one_line(Server(tmp_path, env={"RABBITMQ_DEFAULT_USER": "ann"}).refusal())


def test_wrong_definitions_stop_the_server(tmp_path, definitions):
    file = definitions(queues=[{"name": "billing"}], bindings=[{"source": "lost", "destination": "billing"}])
    said = Server(tmp_path, "--definitions", file).refusal()
    assert f"Cannot import {file}" in said and "'lost'" in said and "Traceback" not in said


@pytest.mark.slow
def test_a_worker_that_is_replaced_does_not_import_again(start_server, definitions):
    server = start_server("--workers", "2", "--definitions", definitions(queues=[{"name": "billing"}]))
    with Client(server.url) as client:
        client.delete_channel("billing")
    for child in psutil.Process(server.pid).children():
        if "redmq_server.service.worker" in child.cmdline():
            child.kill()
    wait_until(lambda: server.log.count("is running again") == 2, timeout=60)
    with Client(server.url) as client:
        assert "billing" not in names(client.channels())
