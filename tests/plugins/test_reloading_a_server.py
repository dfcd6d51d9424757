"""The three ways to reload a running server, and a route that will not end."""

import signal
import sys
import threading
from pathlib import Path

import pika
import pytest
import redis

from redmq_client import AccessDenied, Client, RouteError
from tests.plugins.test_discovery import write
from tests.support.wait import wait_until

PLUGIN = """
import re, time
from redmq_server import Channel, router

@router.route(pure=True)
class stamp:
    def route(self, address, message):
        while address.key == "loop":
            pass
        if address.key == "regex":
            re.match("(a+)+$", "a" * 80 + "b")
        if address.key == "sleep":
            time.sleep(600)
        return {address: [Channel(address).with_message(message.replace(body=[VERSION, message.body]))]}

@router.command
class which:
    def start(self):
        self.version = VERSION

    def run(self, connection):
        return self.version
"""


@pytest.fixture
def edit(tmp_path):
    def edit(version):
        return write(tmp_path / "plugins" / "stamp.py", PLUGIN.replace("VERSION", str(version)))

    return edit


def which(server):
    with redis.Redis(port=server.port) as plain:
        return plain.execute_command("WHICH")


def test_a_reload_under_load_drops_no_connection_and_loses_and_reorders_nothing(start_server, edit, name):
    server, stop, sent = start_server(plugins=[edit(0)]), threading.Event(), []

    def publish():
        with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            while not stop.is_set():
                channel.basic_publish("stamp", "q", str(len(sent)), pika.BasicProperties("application/json"))
                sent.append(len(sent))

    with Client(server.url) as client:
        (publisher := threading.Thread(target=publish)).start()
        for version in range(1, 5):
            wait_until(lambda mark=len(sent): len(sent) > mark + 2)  # noqa: B008
            if version < 4:
                edit(version)
                [report] = client.reload()
                assert (report["error"], report["changed"], which(server)) == (None, ["WHICH", "stamp"], version)
        stop.set()
        publisher.join()
        versions, numbers = zip(*(message.body for message in client.peek("q", count=len(sent) + 1)), strict=True)
        assert list(numbers) == sent
        assert list(versions) == sorted(versions) and set(versions) == {0, 1, 2, 3}

        edit("(")
        assert "stamp.py, line" in client.reload()[0]["error"]
        assert which(server) == 3
        client.add_user(name, "secret")
        client.grant(name, configure=".*", write=".*", read=".*")
    with Client(server.url.replace("//", f"//{name}:secret@")) as user, pytest.raises(AccessDenied):
        user.reload()


@pytest.mark.slow
def test_a_servers_old_versions_are_freed_without_waiting_for_traffic(start_server, tmp_path):
    counting = """
import sys, weakref
vars(sys).setdefault("versions", weakref.WeakSet()).add(which)
which.run = lambda self, connection: len(sys.versions)
"""
    server = start_server(plugins=[write(tmp_path / "counted.py", PLUGIN.replace("VERSION", "0") + counting)])
    with Client(server.url) as client:
        assert [client.reload()[0]["error"] for _ in range(5)] == [None] * 5
    wait_until(lambda: which(server) == 1, timeout=10)


@pytest.mark.slow
def test_sighup_and_the_command_reach_every_worker_under_twistd(start_server, edit):
    twistd = (Path(sys.executable).with_name("twistd"), "--nodaemon", "redmq")
    server = start_server("--workers", "2", plugins=[edit(1)], command=twistd)
    edit(2)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log.count("Reloaded the plugins: changed") == 2)
    assert which(server) == 2
    edit(3)
    with Client(server.url) as client:
        reports = client.reload()
    assert [report["changed"] for report in reports] == [["WHICH", "stamp"]] * 2
    assert len({report["pid"] for report in reports}) == 2


def test_watch_reloads_at_each_edit_and_outlives_a_broken_one(start_server, edit, tmp_path):
    server = start_server("--watch", plugins=[edit(1)])
    edit(2)
    wait_until(lambda: which(server) == 2)
    write(tmp_path / "plugins" / "helper.py", "N = (")
    write(tmp_path / "plugins" / "stamp.py", "from helper import N\n" + PLUGIN.replace("VERSION", "N"))
    wait_until(lambda: "The plugins were not reloaded" in server.log)
    assert which(server) == 2
    write(tmp_path / "plugins" / "helper.py", "N = 3")
    wait_until(lambda: which(server) == 3)
    write(tmp_path / "plugins" / "helper.py", "N = 4")
    wait_until(lambda: which(server) == 4)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "none has changed" in server.log)
    assert server.stop() == 0


def test_a_pure_route_that_does_not_return_is_named_and_stopped_and_fails_only_its_send(start_server, edit):
    server = start_server("--route-seconds", "0.3", plugins=[edit(1)])
    with Client(server.url) as client:
        for key, line in (("loop", "[89]"), ("regex", 11), ("sleep", 13)):
            with pytest.raises(RouteError, match=rf"'stamp' held up the broker.*stamp\.py, line {line}"):
                client.send(0, f"stamp@{key}")
            assert client.send(0, "stamp@q").routed == 1
    assert 're.match("(a+)+$"' in server.log
