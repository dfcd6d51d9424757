"""What the server's log says, and in which form."""

import json
import signal
import subprocess

import pytest

from tests.service.test_twistd import TWIST, TWISTD
from tests.support.server import REDMQ

# A network with nothing in it, where a server can listen on every address.
ISOLATED = ("unshare", "--map-root-user", "--net")


@pytest.mark.parametrize("launcher", [(TWISTD, "--nodaemon"), (TWIST,)], ids=["twistd", "twist"])
def test_every_line_is_json_under_twisteds_launchers(start_server, launcher):
    server = start_server("--log-format", "json", command=(*launcher, "redmq"))
    server.stop()
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert {"twisted", "redmq_server.service.server"} <= {entry["logger"] for entry in entries}
    assert "RedMQ has stopped" in [entry["message"] for entry in entries]


def test_a_second_signal_while_it_stops_is_no_error(start_server):
    server = start_server()
    server.pause()
    server.process.send_signal(signal.SIGINT)
    assert server.stop() == 0
    assert "RedMQ has stopped" in server.log and "Traceback" not in server.log


@pytest.mark.slow
def test_listening_beyond_loopback_without_tls_is_a_warning(start_server, server):
    if subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot make a network namespace")
    exposed = start_server("--host", "0.0.0.0", command=(*ISOLATED, *REDMQ, "serve"))
    [warning] = [line for line in exposed.log.splitlines() if "Without --tls-cert" in line]
    assert "WARNING" in warning and f"amqp://0.0.0.0:{exposed.amqp_port}" in warning
    assert "Without --tls-cert" not in server.log
