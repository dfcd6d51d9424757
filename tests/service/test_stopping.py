"""SIGTERM and Ctrl-C."""

import functools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import amqp
import pika
import psutil
import pytest
from redis import Redis

from tests.service.helpers import accepts, send, take, wait_for_end
from tests.support.redis import RedisServer
from tests.support.server import REDMQ, Server
from tests.support.wait import wait_until

JOBS = "redmq:channel:{/:jobs}"

# As a shell starts a job: in its own process group, and with SIGINT not ignored.
JOB = "import os, signal, sys; os.setsid(); signal.signal(2, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
FROM_A_TERMINAL = (sys.executable, "-c", JOB, *REDMQ, "serve")

PLUGINS = """
import time
from redmq_server import Channel, router

@router.route(pure=True)
class loud:
    def route(self, address, message):
        print("routing", message.body, flush=True)
        return {address: [Channel(address)]}

@router.route
class stuck:
    def route(self, address, message):
        print("stuck for good", flush=True)
        time.sleep(3600)
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGINS)
    return tmp_path / "plugins.py"


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as redis:
        yield redis


def amqp_channel(server):
    return pika.BlockingConnection(pika.URLParameters(server.amqp_url)).channel()


@pytest.mark.parametrize("workers", [1, 2])
def test_held_messages_return_to_the_front_before_it_exits(redis, start_server, workers):
    server = start_server("--workers", workers, redis=redis)
    send(server.url, "jobs", *range(5))
    holder = amqp_channel(server)
    for _ in range(3):
        holder.basic_get("jobs")
    assert redis.client().llen(JOBS) == 2
    assert server.stop() == 0
    assert redis.client().llen(JOBS) == 5
    assert "ERROR" not in server.log and "WARNING" not in server.log
    assert take(server.start().url, "jobs", 5) == [*range(5)]


def native_sender(server):
    return functools.partial(Redis("127.0.0.1", server.port, retry=None).execute_command, "SEND", "loud@jobs")


def amqp_sender(server):
    # Not pika, which hides a confirm that arrives together with the close.
    connection = amqp.Connection(f"127.0.0.1:{server.amqp_port}", confirm_publish=True)
    connection.connect()
    channel = connection.channel()
    return lambda body: channel.basic_publish(amqp.Message(body), "loud", "jobs")


@pytest.mark.parametrize("sender", [native_sender, amqp_sender])
def test_a_commit_under_way_is_finished_and_confirmed(redis, start_server, plugins, sender):
    server = start_server(redis=redis, plugins=[plugins])
    send_confirmed = sender(server)
    send_confirmed("first")
    redis.command("CLIENT", "PAUSE", 30_000, "WRITE")
    with ThreadPoolExecutor(1) as pool:
        confirmed = pool.submit(send_confirmed, "second")
        wait_until(lambda: server.log.count("routing") == 2)
        server.process.terminate()
        wait_until(lambda: not accepts(server.port))
        redis.command("CLIENT", "UNPAUSE")
        confirmed.result(30)
    assert server.process.wait(30) == 0
    assert redis.client().llen(JOBS) == 2


def test_ctrl_c_reaches_the_private_redis_only_after_the_broker_has_finished(start_server):
    server = start_server(command=FROM_A_TERMINAL)
    send(server.url, "jobs", "held")
    holder = amqp_channel(server)
    holder.basic_get("jobs")
    os.killpg(server.pid, signal.SIGINT)
    assert server.process.wait(30) == 0
    assert "ERROR" not in server.log and "WARNING" not in server.log and "Traceback" not in server.log
    assert server.start().redis().llen(JOBS) == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_during_start_up_leaves_nothing_running(tmp_path, workers):
    (tmp_path / "slow.py").write_text("import pathlib, time\npathlib.Path('loading').touch()\ntime.sleep(600)\n")
    server = Server(tmp_path, "--workers", workers, plugins=[tmp_path / "slow.py"], command=FROM_A_TERMINAL)
    server.spawn()
    try:
        wait_until((tmp_path / "loading").exists)
        family = psutil.Process(server.pid).children(recursive=True)
        os.killpg(server.pid, signal.SIGINT)
        assert server.process.wait(60) == -signal.SIGINT
    finally:
        server.stop()
    wait_for_end(*family)
    assert server.log == ""


def test_a_handler_that_never_returns_does_not_keep_it_alive(start_server, plugins):
    server = start_server("--route-seconds", "0.5", plugins=[plugins])
    sender = amqp_channel(server)
    sender.basic_publish("stuck", "jobs", b"hello")
    wait_until(lambda: "stuck for good" in server.log)
    assert server.stop() == 0


@pytest.mark.slow
def test_it_stops_even_when_redis_is_away(redis, start_server):
    server = start_server(redis=redis)
    send(server.url, "jobs", "held")
    holder = amqp_channel(server)
    holder.basic_get("jobs")
    redis.pause()
    assert server.stop() == 0
    redis.resume()
    assert take(server.start().url, "jobs", 1) == ["held"]
