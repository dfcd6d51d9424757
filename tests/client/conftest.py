"""Here `client` and `connect` give each test the blocking client and then the asyncio one."""

import contextlib
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import AsyncClient, Client, DeliveryLost
from tests.client.facade import LoopThread
from tests.support.proxy import Proxy
from tests.support.server import clean_environment

BLOCKING = """
def work(message):
{work}
with Client() as client, client.channel(NAME, prefetch={prefetch}) as channel:
    channel.consume(work)
"""
ASYNCIO = """
async def work(message):
{work}
async def main():
    async with AsyncClient() as client, client.channel(NAME, prefetch={prefetch}) as channel:
        await channel.consume(work)
asyncio.run(main())
"""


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


@pytest.fixture
def spawn(server, name):
    processes = []

    def spawn(code):
        head = f"import asyncio, os, sys, time\nfrom redmq_client import *\nNAME = {name!r}\n"
        command = [sys.executable, "-u", "-c", head + textwrap.dedent(code)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        processes.append(subprocess.Popen(command, env=clean_environment(REDMQ_URL=server.url), text=True, **pipes))
        return processes[-1]

    yield spawn
    for process in processes:
        with process:
            process.kill()


@pytest.fixture(params=[BLOCKING, ASYNCIO], ids=["blocking", "asyncio"])
def worker(request, spawn):
    return lambda work, prefetch=None: spawn(request.param.format(work=f"    {work}", prefetch=prefetch))
