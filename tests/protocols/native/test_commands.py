"""Commands that are plugins, and what a slow one may not hold up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import AccessDenied, Client, Invalid, RedMQError
from tests.protocols.native.helpers import Raw
from tests.support.channels import counts, waiting
from tests.support.server import Server
from tests.support.wait import wait_until

PLUGINS = """
import threading
from redmq_server import Channel, router

entered, gate = threading.Semaphore(0), threading.Event()

@router.command
class whoami:
    def run(self, connection, *args):
        return {"user": connection.user, "vhost": connection.vhost, "args": args}

@router.command
class shout:
    def run(self, connection, address, text):
        return connection.call("SEND", address, text.upper(), "KIND", "text")[1]

@router.command
class whisper:
    async def run(self, connection, address, text):
        return (await connection.call("SEND", address, text.lower(), "KIND", "text"))[1]

@router.command
class misbehave:
    def run(self, connection, how):
        if how == "nonsense":
            return object()
        raise {"raise": KeyError("secret"), "exit": SystemExit(1), "stop": StopIteration()}[how]

@router.command
class block:
    def run(self, connection):
        entered.release()
        return gate.wait(60)

@router.route
class gated:
    def route(self, address, message):
        entered.release()
        gate.wait(60)
        return {address: [Channel(address)]}

@router.command(pure=True)
class look:
    def run(self, connection, action):
        return gate.set() if action == "open" else entered.acquire(blocking=False)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "commands.py").write_text(PLUGINS)
    with Server(folder, "--route-seconds", 60, plugins=[folder / "commands.py"]) as server:
        yield server


def test_a_plugin_is_a_command_for_every_client(server, client):
    assert client.call("whoami", "é", 2) == {"user": "guest", "vhost": "/", "args": ["é", "2"]}
    with Raw(server.port) as raw:
        assert raw.ask("WhoAmI") == [b"user", b"guest", b"vhost", b"/", b"args", []]
        assert b"WHOAMI" in raw.ask("COMMAND", "LIST")
    with pytest.raises(Invalid, match="wrong number of arguments for SHOUT"):
        client.call("SHOUT")


def test_a_plugin_acts_with_its_callers_permissions(server, client, name):
    client.add_user(name, "pw")
    client.grant(name, configure=f"^{name}$", write=f"^(channel|{name})$")
    with Client(f"redmq://{name}:pw@127.0.0.1:{server.port}") as limited:
        for command in "SHOUT", "WHISPER":
            assert limited.call(command, name, "Hi") == 1
            with pytest.raises(AccessDenied):
                limited.call(command, "forbidden", "Hi")
    assert waiting(client, name) == ["HI", "hi"]


@pytest.mark.parametrize("how", ["raise", "exit", "stop", "nonsense"])
def test_a_broken_plugin_fails_only_its_own_call(server, client, how):
    with pytest.raises(RedMQError, match="MISBEHAVE failed") as failure:
        client.call("MISBEHAVE", how)
    assert "secret" not in str(failure.value)
    with Raw(server.port) as raw:
        assert raw.ask("MISBEHAVE", how).startswith("-ERR the command MISBEHAVE failed")
        assert raw.ask("PING") == b"PONG"


def test_slow_calls_hold_up_neither_other_calls_nor_acks(client, name):
    client.send("job", name)
    with ThreadPoolExecutor() as pool, client.channel(name) as channel, client.channel(f"{name}.idle") as idle:
        try:
            slow = [pool.submit(client.call, "BLOCK"), pool.submit(client.send, "x", f"gated@{name}.idle")]
            slow.append(pool.submit(idle.receive, 60))
            for _ in range(2):
                wait_until(lambda: client.call("LOOK", "entered"))
            channel.receive(30).ack()
            wait_until(lambda: counts(client, name) == (0, 0))
            assert not any(each.done() for each in slow)
        finally:
            client.call("LOOK", "open")
        assert [slow[0].result(), slow[1].result().routed, slow[2].result().body] == [True, 1, "x"]
