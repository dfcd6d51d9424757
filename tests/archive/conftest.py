import contextlib

import pytest

from redmq_client import Client
from tests.archive.backlog import MEMORY
from tests.support.redis import Cluster, RedisServer, SentinelGroup
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(topology, tmp_path_factory):
    """One whose Redis is small. `server.archive` is its archive's folder."""
    directory = tmp_path_factory.mktemp("small")
    with contextlib.ExitStack() as stack:
        if group := {"sentinel": SentinelGroup, "cluster": Cluster}.get(topology):
            redis = stack.enter_context(group(directory, f"maxmemory {MEMORY}"))
            server = Server(directory, "--archive", directory / "archive", redis=redis)
            server.archive = directory / "archive"
        else:
            server = Server(directory, "--redis-max-memory", MEMORY)
            server.archive = server.data_dir / "archive"
        yield stack.enter_context(server)


@pytest.fixture
def client(server):
    """It leaves Redis empty for the next test."""
    with Client(server.url) as client:
        yield client
        for row in client.channels():
            client.delete_channel(row["name"])
    assert "Traceback" not in server.log
    assert "A commit failed" not in server.log


@pytest.fixture
def redis(tmp_path):
    """A small Redis of the user's own."""
    with RedisServer(tmp_path, f"maxmemory {MEMORY}") as redis:
        yield redis


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def start_broker(redis, folder, start_server):
    """Start one more broker on that Redis and folder."""

    def start(url=redis.url):
        return start_server("--archive", folder, "--lease-seconds", 2, redis=url)

    return start
