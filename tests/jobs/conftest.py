import pytest

from tests.broker.adjustable import adjustable_broker
from tests.support.redis import RedisServer
from tests.support.topologies import any_redis, connect

__all__ = ["any_redis", "connect"]


@pytest.fixture(scope="session")
def timed_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture(scope="module")
def timed(timed_redis):
    """A broker on a real Redis, whose clock a test can `advance`."""
    with adjustable_broker(timed_redis) as broker:
        yield broker
    timed_redis.client().flushall()


@pytest.fixture
def user(timed):
    """A client of `timed`."""
    with timed.client() as client:
        yield client
