"""`redmq migrate` is killed at each step of a batch, and run again."""

import contextlib
import select
import socket
import socketserver
import threading

import pytest

from tests.cli.migrate.conftest import Side, call_api
from tests.cli.migrate.test_moving import QUORUM, numbered
from tests.support.wait import wait_until

pytestmark = pytest.mark.compat

ACK, CANCEL, INTAKE = b"\x00\x3c\x00\x50", b"\x00\x3c\x00\x1e", b"INTAKE"
# Whose connection is cut, at the second time that it carries what, and whether that gets through.
STEPS = {
    "taken": ("rabbitmq", CANCEL, False),
    "written in the journal": ("redmq", INTAKE, False),
    "stored": ("redmq", INTAKE, True),
    "confirmed": ("rabbitmq", ACK, False),
    "acked": ("rabbitmq", ACK, True),
}


class Tripwire(socketserver.ThreadingTCPServer):
    """A relay that goes silent, and says so, once a client has sent `mark` in `count` writes."""

    daemon_threads = True

    def __init__(self, port, mark, passes, count):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.tripped = self.server_address[1], threading.Event()
        self._target, self._mark, self._passes, self._left = port, mark, passes, count
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self._target)) as broker, contextlib.suppress(OSError):
            while data := (sender := select.select([client, broker], [], [])[0][0]).recv(2**20):
                self._left -= sender is client and self._mark in data
                if sender is client and self._mark in data and not self._left:
                    if self._passes:
                        broker.sendall(data)
                        if self._mark == INTAKE:
                            broker.recv(1)
                    self.tripped.set()
                    while client.recv(2**20):
                        pass
                    return
                (broker if sender is client else client).sendall(data)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


def markers(broker, vhost):
    return [each["name"] for each in call_api(broker, "GET", f"exchanges/{vhost}") if "migrate" in each["name"]]


@pytest.fixture
def kill_at(redmq, server, source, migrate, old):
    def kill(step, count, *options):
        whose, mark, passes = STEPS[step]
        port = source.port if whose == "rabbitmq" else server.port
        with Tripwire(port, mark, passes, count) as relay:
            words = [word.replace(f":{port}", f":{relay.port}") for word in (*migrate, *options, "--url", server.url)]
            process = redmq.start(*words)
            wait_until(lambda: relay.tripped.is_set() or process.poll() is not None, timeout=60)
            assert relay.tripped.is_set(), process.communicate()
            process.kill()
            process.wait()

    return kill


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("bodies", "arguments"),
    [(numbered(4000), QUORUM), ([b"same"] * 400, None)],
    ids=["distinct in a quorum queue", "identical in a classic queue"],
)
def test_nothing_is_lost_doubled_or_reordered(redmq, server, migrate, old, new, kill_at, step, bodies, arguments):
    old.fill("jobs", bodies, arguments)
    kill_at(step, 2)
    # And again, while it deals with what the first left.
    kill_at(step, 1)
    redmq(*migrate)
    assert (new.drain("jobs"), old.depth("jobs")) == (bodies, 0)


def test_identical_messages_that_a_consumer_has_had_are_not_taken_for_repeats(redmq, migrate, old, new, kill_at):
    old.fill("jobs", [b"same"] * 200)
    kill_at("acked", 2)
    with old.channel() as channel:
        while channel.basic_get("jobs")[0]:
            pass
    redmq(*migrate)
    assert new.depth("jobs") == 200


@pytest.mark.parametrize("cycle", [[b"same"], [b"tick", b"tock"]], ids=["identical", "alternating"])
@pytest.mark.parametrize("added", [16, 40])
def test_nor_are_they_when_publishers_add_to_the_queue(redmq, migrate, old, new, kill_at, cycle, added):
    """With 16, the queue is just as it would be had the first batch not been acked."""
    old.fill("jobs", cycle * (200 // len(cycle)))
    kill_at("acked", 1)
    wait_until(lambda: new.depth("jobs") == 16 and old.depth("jobs") == 184)
    with old.channel() as channel:
        while channel.basic_get("jobs")[0]:
            pass
    wait_until(lambda: old.depth("jobs") == 184)
    old.fill("jobs", cycle * (added // len(cycle)))
    redmq(*migrate)
    assert (new.drain("jobs"), old.depth("jobs")) == (cycle * ((200 + added) // len(cycle)), 0)


def test_a_killed_run_leaves_no_marker_in_either_broker(redmq, server, source, migrate, old, name, kill_at):
    old.fill("jobs", numbered(100))
    kill_at("confirmed", 1)
    assert len(markers(source, name)) == 1
    assert "twice" not in redmq(*migrate).stderr
    assert markers(source, name) == markers(server, name) == []


def test_a_user_who_may_only_read_is_told_what_may_arrive_twice(redmq, source, migrate, old, new, name, kill_at):
    old.fill("jobs", [])
    redmq(*migrate)
    old.fill("jobs", numbered(100))
    call_api(source, "PUT", f"permissions/{name}/guest", {"configure": "", "write": "", "read": ".*"})
    kill_at("confirmed", 1, "--no-definitions")
    said = redmq(*migrate, "--no-definitions").stderr
    assert f"Queue 'jobs' in '{name}': 16 messages may arrive twice" in said
    assert (new.drain("jobs"), old.depth("jobs")) == (numbered(100)[:16] + numbered(100), 0)


def test_it_outlasts_a_crash_of_redmq_and_leaves_no_journal(redmq, start_server, migrate, old, name):
    server = start_server()
    old.fill("jobs", numbered(20_000))
    process = redmq.start(*migrate, "--url", server.url)
    wait_until(lambda: old.depth("jobs") < 19_000, timeout=60)
    server.kill()
    server.start()
    assert process.wait() == 0, process.communicate()
    assert "dropping" not in server.log
    channels = redmq.json("channels", "--url", f"{server.url}/{name}")
    assert {each["name"]: each["ready"] for each in channels if each["ready"]} == {"jobs": 20_000}
    assert not [each for each in channels if "migrate" in each["name"]]
    assert Side(server.amqp_port, name).drain("jobs") == numbered(20_000)
