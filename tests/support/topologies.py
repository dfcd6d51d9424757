"""Fixtures for tests that run on several brokers, on Sentinel or on Cluster."""

import contextlib

import pytest

from tests.support.redis import Cluster, RedisServer, SentinelGroup

KINDS = {"single": RedisServer, "sentinel": SentinelGroup, "cluster": Cluster}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Six nodes, all in step, though earlier tests may have moved slots and swapped roles."""
    shared_cluster.settle()
    return shared_cluster


@pytest.fixture(
    scope="module",
    params=[
        "single",
        pytest.param("sentinel", marks=pytest.mark.slow),
        pytest.param("cluster", marks=pytest.mark.slow),
    ],
)
def any_redis(request, tmp_path_factory):
    with KINDS[request.param](tmp_path_factory.mktemp(request.param)) as redis:
        yield redis


@pytest.fixture
def connect():
    """Open a native client to one or more brokers, which is closed after the test."""
    from redmq_client import Client

    with contextlib.ExitStack() as stack:

        def open_client(*brokers, login="", **options):
            hosts = ",".join(f"127.0.0.1:{broker.port}" for broker in brokers)
            return stack.enter_context(Client(f"redmq://{login}{hosts}", **options))

        yield open_client
