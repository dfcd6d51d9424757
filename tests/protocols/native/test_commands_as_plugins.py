"""The built-in commands have no means that a user's plugin lacks, and a user's can take a newer one's name."""

import pytest
import redis

from redmq_client import Client, Rejected
from tests.support.server import Server

PLUGINS = """
import inspect

from redmq_server import Channel, Reject, router
from redmq_server.protocols.native import COMMANDS

for built_in in COMMANDS:
    if built_in.__name__ in ("send", "receive", "ack", "declare", "channels", "users", "ping"):
        source = inspect.getsource(built_in).replace(f"class {built_in.__name__}", "class copy", 1)
        names = dict(vars(inspect.getmodule(built_in)), __name__=__name__)
        exec(source, names)
        name = f"my{built_in.__name__}"
        cls = type(name, (names["copy"],), {"__module__": __name__})
        globals()[name] = router.command(pure=getattr(cls, "pure", False))(cls)


@router.command
class pause:
    def run(self, connection, channel):
        return "mine"


@router.route
class limited:
    def route(self, address, message):
        if message.body > self.router.arguments(address.exchange)["most"]:
            raise Reject("too much")
        return {address: [Channel("accepted")]}
"""


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugins") / "mine.py"
    path.write_text(PLUGINS)
    return path


@pytest.fixture(scope="module")
def own(plugins, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), plugins=[plugins]) as server:
        yield server


def test_the_source_of_a_built_in_command_works_as_a_users_plugin(own):
    with redis.Redis(port=own.port) as plain:
        run = plain.execute_command
        assert run("MYPING") == b"PONG"
        assert b"guest" in run("MYUSERS")
        assert run("MYDECLARE", "jobs") == b"OK"
        assert run("MYSEND", "jobs", "resize")[1] == 1
        receipt, _, body, *_ = run("MYRECEIVE", "jobs")
        assert (body, run("MYACK", receipt)) == (b"resize", 1)
        assert b'"acked":1' in run("MYCHANNELS")


def test_the_client_still_reaches_a_built_in_command_whose_name_a_plugin_has_taken(own):
    with Client(own.url) as client, client.channel("held"):
        assert client.call("PAUSE", "held") == "mine"
        client.pause("held")
        assert [row["name"] for row in client.channels() if row["paused"]] == ["held"]


def test_a_rejection_has_its_reason_and_a_second_declare_changes_the_arguments(own):
    with Client(own.url) as client, client.channel("accepted"):
        client.declare_exchange("orders", "limited", arguments={"most": 5})
        client.declare_exchange("orders", "limited")
        with pytest.raises(Rejected, match="too much"):
            client.send(7, "orders@")
        client.declare_exchange("orders", "limited", arguments={"most": 9})
        assert client.send(7, "orders@").routed == 1


def test_a_reload_changes_the_commands_of_a_connection_that_is_open(own, plugins):
    def version():
        return next(row["version"] for row in client.handlers(everywhere=True) if row["name"] == "limited")

    with Client(own.url) as client:
        before = version()
        plugins.write_text(PLUGINS.replace("class pause", "class greet"))
        (report,) = client.reload()
        assert report["error"] is None
        assert (client.call("GREET", "x"), version() != before) == ("mine", True)
        plugins.write_text(PLUGINS)
        client.reload()
