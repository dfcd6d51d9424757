import pytest

from tests.support.redis import Cluster


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Six nodes, all in step, though earlier tests may have moved slots and swapped roles."""
    shared_cluster.settle()
    return shared_cluster
