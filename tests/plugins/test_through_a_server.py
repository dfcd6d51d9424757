"""Plugins, the examples among them, in a real server."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from redmq_client import Client, RouteError, Unroutable
from redmq_client.protocol.errors import Invalid, UnknownHandler
from tests.protocols.http.api import EVERYTHING, Api
from tests.support.server import Server
from tests.support.wait import wait_until

SAMPLES = Path(__file__).with_name("samples.py")
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    # A copy, since building leaves files behind.
    package = shutil.copytree(EXAMPLES / "redmq-whoami", folder / "package")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", package], check=True, timeout=150)
    with Server(folder, plugins=[SAMPLES, EXAMPLES], env={"PYTHONPATH": str(folder / "site")}) as server:
        yield server


def stored(client, channel):
    return [(message.address, message.body) for message in client.peek(channel, count=100)]


def test_the_smallest_plugin_routes(client, name):
    assert list(client.send("hi", f"myroute@{name}").created) == [name]
    assert stored(client, name) == [(f"myroute@{name}", "hi")]


def test_an_async_route_has_its_own_redis_client(server, client, name):
    server.redis().set(name, f"{name}.found")
    client.send("hi", f"lookup@{name}")
    assert stored(client, f"{name}.found") == [(f"lookup@{name}", "hi")]


def test_one_message_arrives_unchanged_under_several_addresses(client, name):
    client.bind(f"direct@{name}", channel=f"{name}.c")
    with client.listen(f"broadcast@{name}") as listener:
        receipt = client.send({"n": 1}, f"spread@{name}")
        assert listener.receive(timeout=30).address == "first@guest"
    assert receipt.routed == 3
    assert stored(client, f"{name}.a") == [("first@guest", {"n": 1})]
    assert stored(client, f"{name}.b") == stored(client, f"{name}.c") == [(f"second@{receipt.id}", {"n": 1})]


def test_a_connections_sends_are_stored_in_order_however_long_each_is_routed(client, name):
    exchanges = ["pausing", "channel", "myroute", "pausing"] * 15
    client.send_many(
        (number, f"{exchange}@{name}", {"headers": {"pause": 0.05 / (1 + number % 7)}})
        for number, exchange in enumerate(exchanges)
    )
    assert [body for _, body in stored(client, name)] == list(range(60))


def test_other_connections_carry_on_while_a_handler_blocks_and_its_send_fails_at_the_limit(server, client, name):
    redis = server.redis()
    with Client(server.url) as other, ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(other.send, "never", f"gated@{name}")
        wait_until(lambda: redis.exists(f"{name}.reached"))
        redis.set(f"{name}.other.open", 1)
        for address in (name, f"myroute@{name}", f"gated@{name}.other"):
            assert client.send("meanwhile", address).routed == 1
        assert not blocked.done()
        with pytest.raises(RouteError, match="'gated' took over 5 s"):
            blocked.result(60)
    assert [body for _, body in stored(client, name)] == ["meanwhile"] * 2


def test_a_handler_that_exits_fails_only_the_send(server, client, name):
    with pytest.raises(RouteError, match="'exits' raised SystemExit"):
        client.send("hi", "exits@a")
    assert client.send("hi", name).routed == 1
    [row] = [row for row in client.handlers() if row["name"] == "exits"]
    assert row["errors"] == 1
    assert "samples.py" in server.log


def test_the_tenants_example_looks_in_redis(server, client, name):
    with pytest.raises(Unroutable):
        client.send("early", f"tenants@{name}")
    server.redis().hset("tenants", name, f"{name}.gold")
    client.send("hello", f"tenants@{name}")
    assert stored(client, f"{name}.gold") == [(f"tenants@{name}", "hello")]


def test_the_content_example_is_an_exchange_type(client, name):
    client.declare_exchange(name, "content")
    client.bind(f"{name}@total >= 100", channel=f"{name}.large")
    client.bind(f'{name}@country == "NZ"', channel=f"{name}.nz")
    assert client.send({"total": 250, "country": "NZ"}, f"{name}@").routed == 2
    assert client.send({"total": "lots", "country": "NZ"}, f"{name}@").routed == 1
    with pytest.raises(Unroutable, match="`total` is 5"):
        client.send({"total": 5}, f"{name}@")
    with pytest.raises(Unroutable, match="no field"):
        client.send(b"not JSON", f"{name}@")
    with pytest.raises(Invalid, match="a field, an operator and a JSON value"):
        client.bind(f"{name}@total", channel=name)


def test_the_installed_example_adds_a_command(client):
    assert client.call("WHOAMI") == "guest"


def test_a_command_sees_the_virtual_host_of_its_caller_even_after_that_is_made_again(server, client, name):
    client.bind("direct@secret", channel=name)
    api = Api(server, name)
    for key in ("first", "second"):
        api.put("vhosts/~")
        api.put("permissions/~/guest", **EVERYTHING)
        with Client(api.url) as tenant:
            tenant.bind(f"direct@{key}", channel="q")
            assert tenant.call("BOUND", "direct") == [name, key]
        api.delete("vhosts/~")
    assert "secret" in client.call("BOUND", "direct")


def test_a_broken_plugin_stops_start_up_in_one_line(tmp_path):
    file = tmp_path / "broken.py"
    file.write_text("from redmq_server import router\nimport no_such_module\n")
    said = Server(tmp_path, plugins=[file]).refusal()
    assert f"{file}, line 2, failed to load: ModuleNotFoundError" in said
    assert "Traceback" not in said


def test_an_exchange_outlives_the_absence_of_its_plugin(start_server, tmp_path):
    folder = tmp_path / "plugins"
    folder.mkdir()
    file = Path(shutil.copy(EXAMPLES / "content.py", folder))
    server = start_server(plugins=[folder])
    with Client(server.url) as client:
        client.declare_exchange("orders", "content")
        client.bind("orders@n > 1", channel="large")
    server.stop()
    file.unlink()
    with Client(server.start().url) as client, pytest.raises(UnknownHandler, match="'content'"):
        client.send({"n": 2}, "orders@")
    server.stop()
    shutil.copy(EXAMPLES / "content.py", folder)
    with Client(server.start().url) as client:
        assert client.send({"n": 2}, "orders@").routed == 1
