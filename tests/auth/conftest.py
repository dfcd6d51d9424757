"""Each test gets a virtual host of its own, with an exchange and two channels in it."""

from pathlib import Path

import pytest

from redmq_client import Client
from tests.auth.doors import Login
from tests.support.server import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), plugins=[Path(__file__).parent / "plugins.py"]) as server:
        yield server


@pytest.fixture
def owner(server, client, name):
    """An administrator's client in the test's virtual host."""
    client.add_vhost(name)
    with Client(f"{server.url}/{name}") as owner:
        owner.declare_exchange("ex", "direct")
        owner.bind("ex@key", channel="jobs")
        owner.channel("other")
        yield owner


@pytest.fixture
def add_user(server, owner, name):
    """Add a user with patterns for the test's virtual host."""

    def add(suffix="", **patterns):
        login = Login(server, f"{name}{suffix}", "secret", name)
        owner.add_user(login.user, login.password)
        owner.grant(login.user, name, **patterns)
        return login

    return add
