"""`--workers`: several broker processes on the same ports."""

import psutil
import pytest
from redis import Redis, ResponseError

from tests.protocols.native.helpers import Raw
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


@pytest.fixture
def on_both_workers(group):
    """A plain connection to each."""
    found = {}

    def connect():
        plain = Redis("127.0.0.1", group.port, single_connection_client=True)
        if found.setdefault(plain.execute_command("PID"), plain) is not plain:
            plain.close()
        return len(found) == 2

    wait_until(connect)
    yield found.values()
    for plain in found.values():
        plain.close()


def test_a_plain_client_settles_on_another_worker_than_it_received_on(group, on_both_workers, name):
    one, other = (plain.execute_command for plain in on_both_workers)
    send(group.url, name, *"abcde")
    a, b, c, d = (one("RECEIVE", name, 30)[0] for _ in range(4))
    assert other("ACK", a, other("RECEIVE", name, 30)[0]) == 2
    assert other("RETRY", b, "DELAY", 0) == other("REJECT", c, "ERROR", "no") == other("RELEASE", d) == b"OK"
    with pytest.raises(ResponseError, match="LOST"):
        other("ACK", a)
    again = [one("RECEIVE", name, 30, "AUTOACK") for _ in range(2)]
    assert sorted((message[2], message[4]) for message in again) == [(b"b", 2), (b"d", 1)]
    assert one("RECEIVE", f"{name}.dead", 30, "AUTOACK")[2] == b"c"
    assert one("RECEIVE", name, 0) is None


def test_another_worker_refuses_a_strangers_receipt_and_that_of_a_broker_that_has_gone(group, on_both_workers, name):
    one, other = (plain.execute_command for plain in on_both_workers)
    send(group.url, name, "a")
    receipt = one("RECEIVE", name, 30)[0]
    with pytest.raises(ResponseError, match="LOST"):
        other("ACK", b"0" * 12 + receipt[12:])
    one("ADDVHOST", name)
    one("GRANT", "guest", name, ".*", ".*", ".*")
    for _ in range(8):
        with Raw(group.port) as stranger:
            wait_until(lambda: stranger.ask("VHOST", name) == b"OK")
            assert stranger.ask("ACK", receipt).startswith("-LOST")
    assert other("ACK", receipt) == 1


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
    # A process shows as ended before its other threads have, and they keep its sockets open.
    wait_until(lambda: not accepts(group.port), timeout=5)
    assert take(group.start().url, name, 1) == ["kept"]


def test_a_failure_that_every_worker_meets_is_one_line(tmp_path):
    port = free_port()
    assert f":{port}" in one_line(Server(tmp_path, "--workers", "3", redis=f"redis://127.0.0.1:{port}").refusal())
