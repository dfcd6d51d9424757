"""`--workers`: several broker processes on the same ports."""

import psutil
import pytest
from redis import Redis

from tests.service.helpers import accepts, one_line, send, take, wait_for_end
from tests.support.redis import free_port
from tests.support.server import Server
from tests.support.wait import wait_until

PLUGIN = """
import os
from redmq_server import router

@router.command
class pid:
    def run(self, connection):
        print("asked for my pid")
        return os.getpid()
"""


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    (folder / "pid.py").write_text(PLUGIN)
    with Server(folder, "--workers", "2", plugins=[folder / "pid.py"]) as server:
        yield server


def serving_pids(server):
    """The processes that forty new connections reach."""

    def ask():
        with Redis("127.0.0.1", server.port, socket_timeout=60) as connection:
            return int(connection.execute_command("PID"))

    return {ask() for _ in range(40)}


def test_connections_spread_over_the_workers_which_share_the_private_redis(group, name):
    pids = serving_pids(group)
    assert len(pids) == 2 and group.pid not in pids
    for number in range(8):
        send(group.url, name, number)
    assert [body for _ in range(8) for body in take(group.url, name, 1)] == [*range(8)]


def test_what_a_worker_prints_reaches_the_log(group):
    serving_pids(group)
    wait_until(lambda: "[worker 1] asked for my pid" in group.log and "[worker 2] asked for my pid" in group.log)


def test_a_worker_that_dies_is_replaced_and_no_connection_is_refused(group):
    victim, survivor = map(psutil.Process, serving_pids(group))
    victim.kill()
    wait_for_end(victim)
    pids = serving_pids(group)
    assert len(pids) == 2 and survivor.pid in pids and victim.pid not in pids


def test_a_second_group_cannot_join_the_ports(group, tmp_path):
    line = one_line(Server(tmp_path, "--workers", "2", "--port", group.port).refusal())
    assert f":{group.port}" in line and "in use" in line


def test_workers_die_with_their_parent_and_the_next_start_works(group, name):
    send(group.url, name, "kept")
    family = psutil.Process(group.pid).children(recursive=True)
    group.kill()
    wait_for_end(*family)
    assert not accepts(group.port)
    assert take(group.start().url, name, 1) == ["kept"]


def test_a_failure_that_every_worker_meets_is_one_line(tmp_path):
    port = free_port()
    assert f":{port}" in one_line(Server(tmp_path, "--workers", "3", redis=f"redis://127.0.0.1:{port}").refusal())
