"""The Redis that a server runs for itself."""

import os
import shutil
import stat
import sys

import pika
import psutil
import pytest

from redmq_server.model.errors import StartupError
from redmq_server.service.data_folder import private_redis_url
from tests.service.helpers import one_line, redis_process, send, take, wait_for_end
from tests.support.server import Server
from tests.support.wait import wait_until


def append_only_file(server):
    return max(server.data_dir.rglob("*.aof"), key=lambda path: path.stat().st_mtime_ns)


def test_it_is_durable_capped_and_closed_to_others(start_server):
    server = start_server("--redis-max-memory", "64mb")
    wanted = {
        "appendonly": "yes",
        "appendfsync": "always",
        "maxmemory": str(64 * 2**20),
        "maxmemory-policy": "noeviction",
        "port": "0",
    }
    with server.redis() as redis:
        assert {name: redis.config_get(name)[name] for name in wanted} == wanted
        assert redis.info("server")["config_file"] == ""
    paths = [server.data_dir, server.data_dir / "redis", server.data_dir / "redis/redis.sock", append_only_file(server)]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600, 0o600]


def test_it_stops_with_the_server_and_its_messages_are_there_at_the_next_start(start_server):
    server = start_server()
    send(server.url, "jobs", 1, 2, 3)
    family = psutil.Process(server.pid).children(recursive=True)
    assert redis_process(server) in family
    assert server.stop() == 0
    wait_for_end(*family)
    with pytest.raises(StartupError, match="Cannot reach a private Redis"):
        private_redis_url(server.data_dir)
    assert take(server.start().url, "jobs", 3) == [1, 2, 3]


def test_it_is_restarted_each_time_that_it_dies(start_server):
    server = start_server()
    for number in (1, 2):
        send(server.url, "jobs", number)
        redis_process(server).kill()
        wait_until(lambda number=number: server.log.count("is running again") == number)
    assert take(server.url, "jobs", 2) == [1, 2]


def test_it_does_not_outlive_a_killed_server(start_server):
    server = start_server()
    send(server.url, "jobs", "kept")
    family = psutil.Process(server.pid).children(recursive=True)
    server.kill()
    wait_for_end(*family)
    assert take(server.start().url, "jobs", 1) == ["kept"]


@pytest.mark.parametrize("workers", [1, 2])
def test_what_a_killed_server_held_is_at_the_front_when_it_next_serves(start_server, workers):
    server = start_server("--workers", workers, "--lease-seconds", "600")
    send(server.url, "jobs", 1, 2, 3)
    holder = pika.BlockingConnection(pika.URLParameters(server.amqp_url)).channel()
    holder.basic_get("jobs")
    family = psutil.Process(server.pid).children(recursive=True)
    server.kill()
    wait_for_end(*family)
    assert take(server.start().url, "jobs", 3) == [1, 2, 3]


def test_an_orphan_that_lost_its_watcher_too_is_stopped_by_the_next_start(start_server):
    server = start_server()
    send(server.url, "jobs", "kept")
    orphan = redis_process(server)
    [watcher] = orphan.children()
    watcher.kill()
    server.kill()
    assert redis_process(server) == orphan
    assert take(server.start().url, "jobs", 1) == ["kept"]
    wait_for_end(orphan)


def test_two_servers_never_share_a_data_folder(start_server, tmp_path):
    first = start_server()
    (tmp_path / "alias").symlink_to(first.data_dir)
    line = one_line(Server(tmp_path, "--data-dir", tmp_path / "alias").refusal())
    assert f"process {first.pid}" in line and "--data-dir" in line
    send(first.url, "jobs", "undisturbed")


def test_it_starts_when_the_environment_names_a_locale_that_is_not_installed(start_server, tmp_path):
    # Redis 7.2 and later begin as this does. An older one does not mind, and so would prove nothing.
    program = tmp_path / "redis-server"
    check = f"{sys.executable} -c 'import locale; locale.setlocale(locale.LC_COLLATE, \"\")'"
    program.write_text(f'#!/bin/sh\n{check} && exec {shutil.which("redis-server")} "$@"\n')
    program.chmod(0o755)
    server = start_server(env={"LC_ALL": "xx_XX.UTF-8", "PATH": f"{tmp_path}:{os.environ['PATH']}"})
    send(server.url, "jobs", "hello")
    assert take(server.url, "jobs", 1) == ["hello"]


def test_with_room_to_spare_its_log_is_rewritten_once_it_is_large_and_mostly_obsolete(start_server):
    server = start_server()
    send(server.url, "jobs", "kept")
    with server.redis() as redis:
        for _ in range(33):
            redis.set("a plugin's key", bytes(2**23))
        wait_until(lambda: redis.info("persistence")["aof_current_size"] < 2**25)
    server.kill()
    assert take(server.start().url, "jobs", 1) == ["kept"]


def test_the_temporary_files_of_a_killed_rewrite_are_removed(start_server):
    server = start_server()
    send(server.url, "jobs", "kept")
    with server.redis() as redis:
        # A second for each key, so that the rewrite is still running when Redis dies.
        redis.mset(dict.fromkeys(range(100), ""))
        redis.config_set("rdb-key-save-delay", 1_000_000)
        redis.bgrewriteaof()
    wait_until(lambda: list(server.data_dir.rglob("temp-*")))
    killed = redis_process(server)
    family = killed.children()
    killed.kill()
    wait_until(lambda: "is running again" in server.log, timeout=20)
    wait_for_end(*family)
    assert not list(server.data_dir.rglob("temp-*"))
    assert take(server.url, "jobs", 1) == ["kept"]


def test_the_data_folder_may_have_a_long_and_odd_name(tmp_path):
    with Server(tmp_path / ("é 100% \"$x' " * 12) / ("deep" * 30)) as server:
        send(server.url, "jobs", "hello")
        assert server.redis().llen("redmq:channel:{/:jobs}") == 1
        server.kill()
        assert take(server.start().url, "jobs", 1) == ["hello"]


def test_without_a_redis_program_it_says_how_to_install_one(tmp_path):
    line = one_line(Server(tmp_path, env={"PATH": str(tmp_path)}).refusal())
    assert "apt install redis-server" in line and "--redis URL" in line


def test_a_data_folder_that_cannot_be_made_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    assert "Not a directory" in one_line(Server(tmp_path, "--data-dir", tmp_path / "file/data").refusal())
