"""Debian's `nagios-plugins-rabbitmq`."""

import shutil
import subprocess

import pytest

from tests.support.wait import wait_until

pytestmark = [
    pytest.mark.compat,
    pytest.mark.skipif(not shutil.which("apt-get"), reason="only Debian and its relatives package these checks"),
]
OK, CRITICAL = 0, 2


@pytest.fixture
def check(root, bare_environment):
    def run(kind, *options):
        place = ["--hostname", "127.0.0.1", "--port", str(root.server.http_port), "--noproxy"]
        command = [f"check_rabbitmq_{kind}", *place, *options]
        done = subprocess.run(command, env=bare_environment, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout

    return run


def test_a_healthy_broker_passes_each_check(check, busy):
    wait_until(lambda: busy.get("nodes")[0].get("sockets_used") and busy.get("queues/~/jobs").get("messages") == 3)
    node, vhost = ("--node", "localhost"), ("--vhost", busy.vhost)
    checks = {
        "overview": (),
        "objects": (),
        "connections": (),
        "aliveness": vhost,
        "queue": (*vhost, "--queue", "jobs"),
    }
    for kind, options in (checks | dict.fromkeys(("server", "partition", "watermark"), node)).items():
        status, text = check(kind, *options)
        assert status == OK, (kind, text)


def test_a_backlog_or_a_missing_queue_is_critical(check, busy):
    wait_until(lambda: busy.get("queues/~/jobs").get("messages") == 3)
    status, text = check("queue", "--vhost", busy.vhost, "--queue", "jobs", "--critical", "2")
    assert (status, "messages CRITICAL (3)" in text) == (CRITICAL, True)
    assert check("queue", "--vhost", busy.vhost, "--queue", "missing")[0] == CRITICAL
