import asyncio
import contextlib

import pytest

from tests.broker.inside import open_session, running
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.topologies import connect

__all__ = ["connect"]


@pytest.fixture
def start_pair(tmp_path):
    """Start a Redis with these settings, and a server on it."""
    with contextlib.ExitStack() as stack:

        def start(*settings, options=(), **keywords):
            redis = stack.enter_context(RedisServer(tmp_path, *settings))
            return redis, stack.enter_context(Server(tmp_path / "server", *options, redis=redis, **keywords))

        yield start


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture
def play(redis):
    """Run a scenario with a broker and a session of its own."""

    def play(scenario, **limits):
        async def main():
            async with running(redis, **limits) as broker:
                await scenario(broker, await open_session(broker))

        asyncio.run(main())

    return play
