"""Here `client` and `connect` give each test the blocking client and then the asyncio one."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import AsyncClient, Client, DeliveryLost
from tests.client.facade import LoopThread
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def loop_thread():
    with contextlib.closing(LoopThread()) as thread:
        yield thread


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, loop_thread):
    clients = []

    def connect(*args, **options):
        blocking = request.param == "blocking"
        clients.append(Client(*args, **options) if blocking else loop_thread.call(AsyncClient, *args, **options))
        return clients[-1]

    yield connect
    for client in clients:
        with contextlib.suppress(DeliveryLost):
            client.close()


@pytest.fixture
def client(connect, server):
    return connect(server.url)


@pytest.fixture
def other(server):
    """A second client, to look on with."""
    with Client(server.url) as client:
        yield client


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        proxy.url = f"redmq://127.0.0.1:{proxy.port}"
        yield proxy


@pytest.fixture
def background():
    """Start a function in a thread, and give its future."""
    pool = ThreadPoolExecutor(32)
    yield pool.submit
    pool.shutdown(wait=False)
