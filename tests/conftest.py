"""Fixtures for every area. Tests share one server, and keep apart by using unique names."""

import contextlib
import itertools
import uuid

import pytest

from tests.support.server import Server


def pytest_addoption(parser):
    parser.addoption(
        "--topology",
        choices=["single", "sentinel", "cluster"],
        default="single",
        help="the Redis behind the shared server",
    )
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--compat", action="store_true", help="also run the tests that need RabbitMQ")


def pytest_collection_modifyitems(config, items):
    unasked = [marker for marker in ("slow", "compat") if not config.getoption(marker)]

    def wanted(item):
        # A run on another topology repeats only the tests that it makes a difference to.
        relevant = config.getoption("topology") == "single" or "topology" in item.fixturenames
        return relevant and not any(item.get_closest_marker(marker) for marker in unasked)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session")
def topology(request):
    return request.config.getoption("--topology")


@pytest.fixture(scope="session")
def server(topology, tmp_path_factory):
    from tests.support.redis import Cluster, SentinelGroup

    with contextlib.ExitStack() as stack:
        group = {"sentinel": SentinelGroup, "cluster": Cluster}.get(topology)
        redis = group and stack.enter_context(group(tmp_path_factory.mktemp("redis")))
        yield stack.enter_context(Server(tmp_path_factory.mktemp("server"), redis=redis))


@pytest.fixture
def client(server):
    from redmq_client import Client

    with Client(server.url) as client:
        yield client


@pytest.fixture
def name():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def start_server(tmp_path):
    """Start a server of the test's own, with the arguments of `Server` less the directory."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:

        def start(*options, **settings):
            return stack.enter_context(Server(tmp_path / f"server{next(numbers)}", *options, **settings))

        yield start
