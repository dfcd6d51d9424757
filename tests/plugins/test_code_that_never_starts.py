"""New code that fails as it is made or started is named, and the old code goes on."""

import pytest

from redmq_client import Client
from tests.plugins.test_discovery import write
from tests.support.server import Server

GOOD = """from redmq_server import Channel, router
@router.route
class mine:
    def route(self, address, message):
        return {address: [Channel("old")]}
"""
COMMAND = "@router.command\nclass ask:\n    def run(self, connection): pass\n"
# It ends by itself, so that a broker which does not stop it fails the test, and does not hang it.
LOOP = "        __import__('time').sleep(3)\n"


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    write(file := tmp_path_factory.mktemp("plugins") / "mine.py", GOOD)
    server = Server(tmp_path_factory.mktemp("server"), "--route-seconds", "0.3", plugins=[file])
    with server, Client(server.url) as client:
        yield file, client


@pytest.mark.parametrize("kind", ["", COMMAND], ids=["handler", "command"])
@pytest.mark.parametrize("hook", ["def __init__", "async def start"])
def test_code_that_holds_up_the_broker_fails_the_reload(serving, kind, hook):
    file, client = serving
    write(file, text := f"{GOOD.replace('old', 'new')}{kind}    {hook}(self):\n{LOOP}")
    error = client.reload()[0]["error"] or ""
    assert "held up the broker" in error and f"mine.py, line {len(text.splitlines())}" in error
    assert [each["name"] for each in client.explain("mine@")["destinations"]] == ["old"]


def test_a_missing_module_is_blamed_on_the_plugin_alone(serving):
    file, client = serving
    write(file, f"import not_installed\n{GOOD}")
    error = client.reload()[0]["error"]
    assert error.endswith("mine.py, line 1, failed to load: ModuleNotFoundError: No module named 'not_installed'")
