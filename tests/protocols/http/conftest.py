import pytest

from redmq_client import Client
from tests.protocols.http.api import Api, escape


@pytest.fixture
def api(server, name):
    """`guest`, in a virtual host of the test's own, whose name needs escaping."""
    root = Api(server)
    yield root.new_vhost(f"{name}/é")
    root.request("DELETE", f"vhosts/{escape(f'{name}/é')}")


@pytest.fixture
def native(api):
    with Client(api.url) as client:
        yield client
