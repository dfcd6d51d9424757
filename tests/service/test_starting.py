"""What a server says when it starts, and when it cannot."""

import contextlib
import json
import resource
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from redmq_client import AccessDenied, Client
from redmq_server.service.sockets import resolve
from tests.service.helpers import accepts, one_line, send, take
from tests.support.redis import RedisServer, free_port
from tests.support.server import REDMQ, Server

PLUGIN = """
import logging
from redmq_server import Channel, router

@router.route
class noisy:
    def route(self, address, message):
        logging.getLogger("noisy").error("two\\nlines", exc_info=ValueError("the cause"))
        return {address: [Channel(address)]}
"""


def with_file_limits(soft, hard):
    return ("sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh", *REDMQ, "serve")


def test_it_says_where_it_listens_and_which_handlers_it_has(start_server):
    server = start_server("--amqp-port", "0")
    assert server.url in server.log and server.http_url in server.log
    assert "topic" in server.log and str(server.data_dir) in server.log
    assert "amqp://" not in server.log and not accepts(server.amqp_port)
    assert "WARNING" not in server.log


def test_a_busy_port_is_one_line(tmp_path):
    server = Server(tmp_path)
    with socket.create_server(("127.0.0.1", server.amqp_port)):
        line = one_line(server.refusal())
    assert f"127.0.0.1:{server.amqp_port}" in line and "in use" in line and "--amqp-port" in line


def test_an_unreachable_redis_is_one_line_without_its_password(tmp_path):
    port = free_port()
    line = one_line(Server(tmp_path, redis=f"redis://:s3cret@127.0.0.1:{port}").refusal())
    assert f"127.0.0.1:{port}" in line and "s3cret" not in line


def test_a_broken_plugin_is_named_with_no_traceback(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_module\n")
    said = Server(tmp_path, plugins=[tmp_path / "broken.py"]).refusal()
    assert "broken.py" in said and "no_such_module" in said and "Traceback" not in said


def test_a_volatile_redis_is_used_only_when_allowed(tmp_path):
    with RedisServer(tmp_path, "appendonly no") as redis:
        assert "--allow-volatile-redis" in Server(tmp_path, redis=redis).refusal()
        with Server(tmp_path, "--allow-volatile-redis", redis=redis) as server:
            send(server.url, "jobs", "hello")
            assert redis.client().llen("redmq:channel:{/:jobs}") == 1


@pytest.mark.parametrize(("host", "in_url"), [("127.0.0.2", "127.0.0.2"), ("::1", "[::1]")])
def test_it_listens_on_the_address_given_and_no_other(start_server, host, in_url):
    try:
        socket.create_server((host, 0), family=resolve(host)[0][0]).close()
    except OSError:
        pytest.skip(f"this machine has no {host}")
    server = start_server("--host", host)
    url = f"redmq://{in_url}:{server.port}"
    assert url in server.log
    send(url, "jobs", "hello")
    assert take(url, "jobs", 1) == ["hello"]
    assert not accepts(server.port)


def test_the_ipv6_wildcard_stands_for_both_families():
    assert [address[0] for _, address in resolve("::")] == ["0.0.0.0", "::"]


def test_a_first_administrator_comes_from_the_environment_and_no_secret_is_logged(start_server, tmp_path):
    with RedisServer(tmp_path, "requirepass redis-s3cret") as redis:
        secrets = {"REDMQ_ADMIN_USER": "ann", "REDMQ_ADMIN_PASSWORD": "ann-s3cret"}
        server = start_server("--log-level", "debug", redis=redis.url.replace("//", "//:redis-s3cret@"), env=secrets)
        with Client(server.url.replace("//", "//ann:ann-s3cret@")) as client:
            client.add_vhost("only-administrators-can")
        with pytest.raises(AccessDenied):
            send(server.url.replace("//", "//ann:wrong-s3cret@"), "jobs", "hello")
        server.stop()
    assert "ann" in server.log and "s3cret" not in server.log


@pytest.mark.parametrize("workers", [1, 2])
def test_json_logs_are_one_object_a_line(start_server, tmp_path, workers):
    (tmp_path / "noisy.py").write_text(PLUGIN)
    server = start_server("--log-format", "json", "--workers", workers, plugins=[tmp_path / "noisy.py"])
    send(server.url, "noisy@jobs", "hello")
    server.stop()
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert all({"time", "level", "logger", "message"} <= entry.keys() for entry in entries)
    [entry] = [entry for entry in entries if entry["logger"] == "noisy"]
    assert (entry["level"], entry["message"], entry["exception"]) == ("error", "two\nlines", "ValueError: the cause")
    assert ("worker" in entry) == (workers > 1)


def test_a_thousand_clients_connect_at_once_whatever_the_soft_limit_on_files(start_server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    server = start_server(command=with_file_limits(256, hard))
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        # While it is paused, only the listen backlog can take them.
        server.pause()
        peers = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30)) for _ in range(1000)]
        for peer in peers:
            peer.sendall(b"*1\r\n$4\r\nPING\r\n")
        server.resume()
        assert {peer.recv(100) for peer in peers} == {b"+PONG\r\n"}


def test_a_low_hard_limit_on_files_lowers_the_limit_on_connections(start_server):
    server = start_server(command=with_file_limits(256, 1024))
    assert "--max-connections is 512" in server.log
    assert psutil.Process(server.pid).rlimit(psutil.RLIMIT_NOFILE) == (1024, 1024)


def test_systemd_is_told_when_it_is_ready_and_when_it_stops(start_server):
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(Path(short, "notify")))
        systemd.settimeout(30)
        server = start_server(env={"NOTIFY_SOCKET": systemd.getsockname()})
        assert systemd.recv(100) == b"READY=1"
        server.stop()
        assert systemd.recv(100) == b"STOPPING=1"
