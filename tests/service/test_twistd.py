"""The same service under Twisted's own launchers."""

import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.service.helpers import one_line, send, take, wait_for_end
from tests.support.redis import free_port
from tests.support.server import READY, Server, clean_environment
from tests.support.wait import wait_until

TWISTD, TWIST = (Path(sys.executable).with_name(name) for name in ("twistd", "twist"))


def daemon(folder, port, *options):
    command = [TWISTD, "redmq", "--port", str(port), "--amqp-port", "0", "--http-port", "0", *options]
    return subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True, check=False)


@pytest.mark.parametrize("launcher", [(TWISTD, "--nodaemon"), (TWIST,)], ids=["twistd", "twist"])
def test_it_serves_in_the_foreground(start_server, launcher):
    server = start_server(command=(*launcher, "redmq"))
    send(server.url, "jobs", "hello")
    assert take(server.url, "jobs", 1) == ["hello"]
    server.stop()
    assert "RedMQ has stopped" in server.log and "Traceback" not in server.log


@pytest.mark.parametrize("workers", ["1", "2"])
def test_it_serves_as_a_daemon_once_the_command_returns(tmp_path, workers):
    port = free_port()
    assert daemon(tmp_path, port, "--data-dir", "data", "--workers", workers).returncode == 0
    process = psutil.Process(int((tmp_path / "twistd.pid").read_text()))
    family = process.children(recursive=True)
    try:
        send(f"redmq://127.0.0.1:{port}", "jobs", "hello")
        wait_until(lambda: READY in (tmp_path / "twistd.log").read_text())
    finally:
        process.terminate()
        wait_for_end(process, *family)
    assert "RedMQ has stopped" in (tmp_path / "twistd.log").read_text()
    assert not (tmp_path / "twistd.pid").exists()


def test_a_daemon_that_cannot_start_says_why_and_fails(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        refused = daemon(tmp_path, busy.getsockname()[1], "--data-dir", "data")
    assert refused.returncode == 1 and "in use" in one_line(refused.stderr)

    redis_port = free_port()
    refused = daemon(tmp_path, free_port(), "--redis", f"redis://127.0.0.1:{redis_port}")
    assert refused.returncode == 1 and f"127.0.0.1:{redis_port}" in refused.stderr
    wait_until(lambda: f"127.0.0.1:{redis_port}" in (tmp_path / "twistd.log").read_text())
    assert "Traceback" not in (tmp_path / "twistd.log").read_text()


def test_another_reactor_is_refused_rather_than_left_to_hang(tmp_path):
    line = one_line(Server(tmp_path, command=(TWISTD, "--nodaemon", "--reactor=select", "redmq")).refusal())
    assert "leave out --reactor" in line


@pytest.mark.parametrize("launcher", [(TWISTD, "--nodaemon"), (TWIST,)], ids=["twistd", "twist"])
def test_a_plugin_that_installs_another_reactor_is_named(tmp_path, launcher):
    plugin = tmp_path / "path" / "twisted" / "plugins" / "eager.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text("from twisted.internet import reactor\n")
    server = Server(tmp_path, command=(*launcher, "redmq"), env={"PYTHONPATH": str(tmp_path / "path")})
    assert f"{plugin} imported it too early" in one_line(server.refusal())
