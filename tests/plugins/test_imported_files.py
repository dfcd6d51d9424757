"""A plugin's files are all those that it imports, however deep they lie and whenever it imports them."""

from redmq_client import Client
from tests.plugins.test_discovery import write
from tests.support.wait import wait_until

PLUGIN = """
from redmq_server import Channel, router
AT_THE_TOP

@router.route
class mine:
    def route(self, address, message):
        INSIDE
        return {address: [Channel(NAME)]}
"""


def plugin(at_the_top="", inside=""):
    return PLUGIN.replace("AT_THE_TOP", at_the_top).replace("INSIDE", inside)


def destination(client):
    return client.explain("mine@")["destinations"][0]["name"]


def version(client):
    return next(row["version"] for row in client.handlers() if row["name"] == "mine")


def test_a_file_that_a_function_imports_is_watched_and_counts_in_the_version(start_server, tmp_path):
    folder = tmp_path / "plugins"
    write(folder / "rules" / "names.py", "from .deep.one import NAME")
    write(folder / "rules" / "deep" / "one.py", "NAME = 'a'")
    write(folder / "mine.py", plugin(inside="from rules.names import NAME"))
    with Client(start_server("--watch", plugins=[folder]).url) as client:
        first = version(client)
        assert destination(client) == "a"
        write(folder / "rules" / "deep" / "one.py", "NAME = 'b'")
        wait_until(lambda: destination(client) == "b", timeout=10)
        assert version(client) != first


def test_watch_sees_a_deep_file_mended_after_it_failed_to_load(start_server, tmp_path):
    folder = tmp_path / "plugins"
    server = start_server("--watch", plugins=[write(folder / "mine.py", plugin("NAME = 'a'"))])
    write(folder / "rules" / "deep" / "one.py", "NAME = (")
    write(folder / "mine.py", plugin("from rules.deep.one import NAME"))
    wait_until(lambda: "The plugins were not reloaded" in server.log)
    with Client(server.url) as client:
        assert destination(client) == "a"
        write(folder / "rules" / "deep" / "one.py", "NAME = 'b'")
        wait_until(lambda: destination(client) == "b", timeout=10)
