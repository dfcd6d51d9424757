"""A Redis that comes back empty is reported, and opens no door."""

import shutil

import pytest

from redmq_client import AccessDenied, Client, RedMQError
from tests.broker.outside import metric, readiness
from tests.support.wait import wait_until


def empty(redis):
    redis.kill()
    shutil.rmtree(redis.directory / "appendonlydir")
    redis.start()


def sends(client):
    try:
        return client.send("job", "jobs")
    except RedMQError:
        return False


def assert_guest_is_refused(server):
    with pytest.raises(AccessDenied), Client(server.url) as guest:
        guest.users()


def test_it_is_reported_and_clients_recover_once_their_user_exists(start_pair, connect):
    administrator = {"REDMQ_ADMIN_USER": "root", "REDMQ_ADMIN_PASSWORD": "secret"}
    redis, server = start_pair(options=("--lease-seconds", 2), env=administrator)
    root = connect(server, login="root:secret@")

    def add_worker():
        root.add_user("worker", "secret")
        root.grant("worker", configure=".*", write=".*", read=".*")

    add_worker()
    if any(user["name"] == "guest" for user in root.users()):
        root.delete_user("guest")
    worker = connect(server, login="worker:secret@")
    assert sends(worker)
    empty(redis)
    wait_until(lambda: "Redis has been emptied" in server.log, timeout=15)
    wait_until(lambda: readiness(server) == 200 and sends(root))
    assert metric(server, "redis_emptied", ("root", "secret")) == 1
    assert_guest_is_refused(server)
    with pytest.raises(AccessDenied):
        connect(server, login="worker:secret@").channels()
    add_worker()
    wait_until(lambda: sends(worker))


@pytest.mark.slow
def test_with_no_administrator_to_add_it_stays_unready_and_a_restart_adds_no_guest(start_pair):
    redis, server = start_pair(options=("--lease-seconds", 2))
    empty(redis)
    wait_until(lambda: "Redis has been emptied" in server.log, timeout=15)
    assert_guest_is_refused(server)
    assert readiness(server) == 503
    server.stop()
    server.start()
    assert_guest_is_refused(server)
